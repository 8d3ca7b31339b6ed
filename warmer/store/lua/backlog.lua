-- Counts the overdue keys in one shard of a cache. Writes nothing.
-- Uses: _cache.lua _indexes.lua
-- Keys: {queues}
-- Arguments: revision; queues; before (keys due by then are overdue); claim (how far ahead a claim moves a key).
-- Result: {overdue keys in each queue, whether a worker has keys in hand}.
local INDEX, counts, total, taken = shown_index().prefix, {}, 0, false
for _, queue in ipairs(a.queues) do need_always(INDEX .. queue) end
if lacking then return lacking end
for i, queue in ipairs(a.queues) do
  counts[i] = call('ZCOUNT', INDEX .. queue, '-inf', exact(a.before))
  total = total + counts[i]
end
for _, queue in ipairs(total > 0 and a.queues or {}) do
  local soon = call('ZREVRANGEBYSCORE', INDEX .. queue, now + a.claim + 0.01, now, 'WITHSCORES', 'LIMIT', 0, 1000)
  for i = 2, #soon, 2 do taken = taken or is_pinned(tonumber(soon[i])) end
end
return cmsgpack.pack({counts, taken})
