-- What a reader missed while it had no subscription, if this shard's data is younger than the gap.
-- KEYS[1] is the shard's `@born`.
-- Arguments: since.
-- Result: the logged messages, or false if they may not be all.
even_when_full()
local began = data_since()
local whole = began > a.since and now < began + 60 and call('LLEN', SHARD .. '@log') < 1000
return cmsgpack.pack(whole and call('LRANGE', SHARD .. '@log', 0, -1))
