-- Reports what is due in one shard of a cache, and resets the index if part of it has been lost.
-- Uses: _cache.lua
-- Arguments: repair (false for those who only watch).
-- Result: {now, kept, {queue -> {first due time, number due, size}}, meta, sources,
--   when tags were voided, keys read more than once}.
local DUE, kept_for = CACHE .. 'due', sources()
local whole = call('ZSCORE', DUE, MARKER) and call('HEXISTS', KEYS[1], 'index') == 1
  and (next(kept_for) or call('ZCARD', DUE) == 1)
for name in pairs(kept_for) do whole = whole and call('EXISTS', CACHE .. 'in:' .. name) == 1 end

if not whole and a.repair then
  call('UNLINK', DUE, CACHE .. 'sources')
  for name in pairs(kept_for) do call('UNLINK', CACHE .. 'in:' .. name) end
  -- With its records gone, every job is due. Triggers are requests, not records.
  for _, field in ipairs(call('HKEYS', KEYS[1])) do
    if string.sub(field, 1, 8) ~= 'trigger:' then call('HDEL', KEYS[1], field) end
  end
  call('ZADD', DUE, '+inf', MARKER)
  call('HSET', KEYS[1], 'index', exact(now))
  kept_for = {}
end

local names, queues = stages(), {}
names.due, names.urgent, names.wanted = true, true, true
for name in pairs(names) do
  local first = call('ZRANGEBYSCORE', CACHE .. name, '-inf', '(+inf', 'WITHSCORES', 'LIMIT', 0, 1)
  if first[1] then
    queues[name] = {tonumber(first[2]), call('ZCOUNT', CACHE .. name, '-inf', now), call('ZCARD', CACHE .. name)}
  end
end
local kept = math.max(0, call('ZCARD', DUE) - 1)
local voided = tonumber(call('GET', SHARD .. '@voided')) or 0
return cmsgpack.pack({now, kept, queues, call('HGETALL', KEYS[1]), kept_for, voided, call('ZCARD', CACHE .. 'hot')})
