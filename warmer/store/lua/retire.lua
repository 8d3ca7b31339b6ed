-- Removes the indexes of a cache that no running schedule names.
-- Uses: _cache.lua _indexes.lua _retire.lua
-- Result: whether all are gone. One with a cutover stays until that is over.
for _, index in ipairs(indexes()) do need_index(index) end
if lacking then return lacking end
local gone = true
for _, index in ipairs(indexes()) do gone = retire(index) and gone end
return cmsgpack.pack(gone)
