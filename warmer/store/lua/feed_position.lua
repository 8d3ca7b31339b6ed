-- Records how far a feed's changes have reached this shard. If it falls behind the database's record of the
-- same, the shard has lost writes.
-- KEYS[1] is the shard's `@position:<consumer>`.
-- Arguments: position; after (a shard that is short of this stays as it is, until its gap has been bridged).
-- Result: the position that it had.
even_when_full()
local before = tonumber(call('GET', KEYS[1])) or 0
if before >= a.after then call('SET', KEYS[1], exact(math.max(before, a.position)), 'EX', 30 * 86400) end
return cmsgpack.pack(before)
