-- Some keys of a source, or without one, some kept keys. Writes nothing.
-- Uses: _cache.lua _indexes.lua
-- Keys: in:{source}
-- Arguments: revision; source; count; cursor (for a page; without it, keys are drawn at random);
--   marks (each text is followed by its mark, and only this revision's index counts).
-- Result: {next cursor, texts, how many there are in all}.
local key, kind = shown_index().prefix .. 'due', 'Z'
for _, index in ipairs(indexes()) do need_always(index.prefix .. (a.source and 'in:' .. a.source or 'due')) end
if lacking then return lacking end
if a.source then
  -- A reader's schedule need not be one that workers run, so any index will do that has the source.
  key, kind = shown_index().prefix .. 'in:' .. a.source, 'H'
  for _, index in ipairs(a.marks and {} or indexes()) do
    if call('EXISTS', key) == 0 then key = index.prefix .. 'in:' .. a.source end
  end
end
local cursor, found, texts = '0', nil, {}
if a.cursor then
  cursor, found = unpack(call(kind .. 'SCAN', key, a.cursor, 'COUNT', a.count))
else
  found = call(kind == 'H' and 'HRANDFIELD' or 'ZRANDMEMBER', key, a.count)
end
for i = 1, #found, a.cursor and 2 or 1 do
  if found[i] ~= MARKER then
    texts[#texts + 1] = found[i]
    if a.marks then texts[#texts + 1] = found[i + 1] end
  end
end
return cmsgpack.pack({cursor, texts, math.max(0, call(kind == 'H' and 'HLEN' or 'ZCARD', key) - 1)})
