-- What a reader missed while it had no subscription, if this shard's data is younger than the gap.
-- KEYS[1] is the shard's `@born`.
-- Arguments: since.
-- Result: the logged messages, or false if they may not be all.
even_when_full()
call('SET', KEYS[1], exact(now), 'NX')
local born = tonumber(call('GET', KEYS[1]))
local whole = born > a.since and now < born + 60 and call('LLEN', SHARD .. '@log') < 1000
return cmsgpack.pack(whole and call('LRANGE', SHARD .. '@log', 0, -1))
