-- Clears away some of the leases that killed processes have left in one shard of a cache.
-- Uses: _cache.lua _fenced.lua
-- Arguments: cursor.
-- Result: the next cursor.
local LEASES, lapsed, running = CACHE .. 'leases', {}, {}
-- Not drawn at random: a second call, with the holders' keys, must meet the same ones.
local cursor, holders = unpack(call('HSCAN', LEASES, a.cursor, 'COUNT', 200))
for text, holder in pairs(pairs_of(holders)) do
  if text ~= MARKER and not lease_lives(holder) then lapsed[#lapsed + 1] = text end
end
for text in pairs(pairs_of(call('HSCAN', FENCED, a.cursor, 'COUNT', 200)[2])) do running[text] = fenced_loads(text) end
if lacking then return lacking end

if #lapsed > 0 then call('HDEL', LEASES, unpack(lapsed)) end
for text, tokens in pairs(running) do set_fenced(text, tokens) end
return cmsgpack.pack(cursor)
