-- Takes one step through a source, and drops the keys that only earlier rounds named.
-- Uses: _cache.lua _indexes.lua
-- Keys: urgent wanted tagged in:{source}
-- Arguments: revision; source; round (a number that rises with time; without it, all keys go); cursor.
-- Result: {next cursor, keys left in the source, texts that are no longer kept}.
local index, released = own_index(), {}
if not index then return cmsgpack.pack({'0', 0, released}) end
local MEMBERS = index.prefix .. 'in:' .. a.source
need_index(index)
need(MEMBERS)
if lacking then return lacking end
local page = call('HSCAN', MEMBERS, a.cursor, 'COUNT', 500)
-- If a later round has begun, the sweeping is left to it.
local latest = not a.round or a.round >= (tonumber(call('HGET', MEMBERS, MARKER)) or 0)
for text, mark in pairs(pairs_of(page[2])) do
  if latest and text ~= MARKER and mark ~= (a.round and round_mark(a.round)) and let_go(index, a.source, text) then
    released[#released + 1] = text
  end
end
return cmsgpack.pack({page[1], close_source(index, a.source), released})
