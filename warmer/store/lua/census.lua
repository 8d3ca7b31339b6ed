-- Records the caches that a process names, and lists those that nobody has named for long.
-- KEYS[1] is `@fleet`. `@fleet:caches` has when each was last named, and `@fleet:caches:counted` the sum of its counters then.
-- Keys: :caches :caches:counted :counters
-- Arguments: names; at (if not now); with review, also silence (seconds) and most (names to return).
-- Result: the caches that nobody has named for `silence`.
local NAMED, COUNTED = KEYS[1] .. ':caches', KEYS[1] .. ':caches:counted'
even_when_full()
for _, name in ipairs(a.names) do call('ZADD', NAMED, 'GT', a.at or now, name) end
if not a.review then return cmsgpack.pack({}) end

-- 0.1.0 names nothing, but it counts reads and loads. That also shows the caches that were removed in its time.
local sums = {}
for field, amount in pairs(pairs_of(call('HGETALL', KEYS[1] .. ':counters'))) do
  local name = string.match(field, '^([^|]+)|')
  if name then sums[name] = (sums[name] or 0) + math.floor(tonumber(amount)) end
end
for name, sum in pairs(sums) do
  if call('HGET', COUNTED, name) ~= exact(sum) or not call('ZSCORE', NAMED, name) then
    call('HSET', COUNTED, name, exact(sum))
    call('ZADD', NAMED, now, name)
  end
end
return cmsgpack.pack(call('ZRANGEBYSCORE', NAMED, '-inf', now - a.silence, 'LIMIT', 0, a.most))
