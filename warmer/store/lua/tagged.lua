-- One page of the kept keys that have some tags. The members of `tagged` are `<tag>\0<key>`, in order.
-- Uses: _cache.lua _indexes.lua
-- Keys: tagged
-- Arguments: revision; tags; after (the member at which the last page ended, in the first of the tags); size.
-- Result: {texts, how many of the tags are done, the member to go on after}.
local TAGGED, texts = shown_index().prefix .. 'tagged', {}
if not need_always(TAGGED) then return lacking end
for i, tag in ipairs(a.tags) do
  local from = i == 1 and a.after and '(' .. a.after or '[' .. tag .. '\0'
  local members = call('ZRANGEBYLEX', TAGGED, from, '(' .. tag .. '\1', 'LIMIT', 0, a.size - #texts)
  for _, member in ipairs(members) do texts[#texts + 1] = string.sub(member, #tag + 2) end
  if #texts == a.size then return cmsgpack.pack({texts, i - 1, members[#members]}) end
end
return cmsgpack.pack({texts, #a.tags, false})
