-- Records a finished index job, unless the index was reset while it ran.
-- Uses: _cache.lua _indexes.lua
-- Arguments: revision; index (as the job first saw it); fields (an empty value deletes).
-- Result: whether it was recorded.
local index = own_index()
if index and not need_always(index.prefix .. 'meta') then return lacking end
if not index or call('HGET', index.prefix .. 'meta', 'index') ~= a.index then return cmsgpack.pack(false) end
even_when_full()
for field, value in pairs(a.fields) do
  local key = is_shared(field) and KEYS[1] or index.prefix .. 'meta'
  if value == '' then call('HDEL', key, field) else call('HSET', key, field, value) end
end
return cmsgpack.pack(true)
