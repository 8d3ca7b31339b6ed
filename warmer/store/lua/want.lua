-- Asks the workers to load keys for readers that cannot reach the origin.
-- Uses: _cache.lua
-- Arguments: texts; most (the longest that the queue may grow).
-- Result: whether there was room.
local QUEUE = CACHE .. 'wanted'
if call('ZCARD', QUEUE) >= a.most then return cmsgpack.pack(false) end
for _, text in ipairs(a.texts) do call('ZADD', QUEUE, 'NX', now, text) end
call('EXPIRE', QUEUE, 600)
return cmsgpack.pack(true)
