-- Records a finished index job, unless the index was reset while it ran.
-- Uses: _cache.lua
-- Arguments: index (as the job first saw it); fields (an empty value deletes).
-- Result: whether it was recorded.
if call('HGET', KEYS[1], 'index') ~= a.index then return cmsgpack.pack(false) end
even_when_full()
for field, value in pairs(a.fields) do
  if value == '' then call('HDEL', KEYS[1], field) else call('HSET', KEYS[1], field, value) end
end
return cmsgpack.pack(true)
