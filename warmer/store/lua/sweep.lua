-- Takes one step through a source, and drops the keys that only earlier rounds named.
-- Uses: _cache.lua
-- Arguments: source; round (a number that rises with time; without it, all keys go); cursor.
-- Result: {next cursor, keys left in the source}.
local MEMBERS = CACHE .. 'in:' .. a.source
local page = call('HSCAN', MEMBERS, a.cursor, 'COUNT', 500)
local others = call('HKEYS', CACHE .. 'sources')
-- If a later round has begun, the sweeping is left to it.
local latest = not a.round or a.round >= (tonumber(call('HGET', MEMBERS, MARKER)) or 0)
for text, mark in pairs(pairs_of(page[2])) do
  if latest and text ~= MARKER and mark ~= (a.round and round_mark(a.round)) then
    call('HDEL', MEMBERS, text)
    local kept = false
    for _, other in ipairs(others) do kept = kept or call('HEXISTS', CACHE .. 'in:' .. other, text) == 1 end
    if not kept then call('ZREM', CACHE .. 'due', text) end
  end
end
local left = math.max(0, call('HLEN', MEMBERS) - 1)
if left == 0 then
  call('DEL', MEMBERS)
  call('HDEL', CACHE .. 'sources', a.source)
end
return cmsgpack.pack({page[1], left})
