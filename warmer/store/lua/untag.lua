-- Takes keys that are no longer kept off the list by tag.
-- Uses: _cache.lua _indexes.lua
-- Keys: tagged
-- Arguments: revision; texts; tags.
-- Result: true.
local index = own_index()
if index then need_index(index) end
if lacking then return lacking end
for i, score in ipairs(index and call('ZMSCORE', index.prefix .. 'due', unpack(a.texts)) or {}) do
  for _, tag in ipairs(score and {} or a.tags[i]) do call('ZREM', index.prefix .. 'tagged', tag .. '\0' .. a.texts[i]) end
end
return cmsgpack.pack(true)
