-- Asks the workers of the reader's definition to load keys for readers that cannot reach the origin.
-- Uses: _cache.lua _indexes.lua
-- Keys: wanted
-- Arguments: texts; most (the longest that a queue may grow).
-- Result: whether there was room.
local queues, room = {}, false
for _, index in ipairs(indexes()) do
  if index.definition == c.definition then queues[#queues + 1] = index.prefix .. 'wanted' end
end
for _, queue in ipairs(queues) do need_always(queue) end
if lacking then return lacking end
for _, queue in ipairs(#queues > 0 and queues or {CACHE .. 'wanted'}) do
  if call('ZCARD', queue) < a.most then
    for _, text in ipairs(a.texts) do call('ZADD', queue, 'NX', now, text) end
    call('EXPIRE', queue, 600)
    room = true
  end
end
return cmsgpack.pack(room)
