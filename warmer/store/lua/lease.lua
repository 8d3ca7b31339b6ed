-- Takes the right to load keys, or only looks.
-- Uses: _cache.lua _entry.lua
-- Arguments: texts; newer (for each key: a value loaded later than this will do); tags; as_of, to stage;
--   token and lease (ms), to take; life (ms, of tag guards); want_old, to get back the present strings.
-- Result: {now, stamps, exceptions, old}. `stamps` has one stamp, or one a key if there are tags.
--   An exception is {index, 'found', string}, {index, 'busy'} or {index, 'failed', record}; other keys
--   are free, and with a token now leased.
local texts, LEASES = a.texts, CACHE .. 'leases'
if a.token then call('SET', CACHE .. 'lease:' .. a.token, 1, 'PX', a.lease) end

local raws = call('MGET', unpack(prefixed(CACHE .. 'v:', texts)))
local holders = call('HMGET', LEASES, unpack(texts))
local failures = {}
if call('EXISTS', CACHE .. 'failing') == 1 then failures = call('MGET', unpack(prefixed(CACHE .. 'f:', texts))) end

local stamps, exceptions, taken, alive = {}, {}, {}, {}
if not a.tags then stamps[1] = stamp_of(nil, a.token) end
for i, text in ipairs(texts) do
  if a.tags then stamps[i] = stamp_of(a.tags[i], a.token, a.life) end
  local raw, holder, found = raws[i], holders[i], false
  if raw and #raw > HEADER_SIZE then
    -- Nearly every string is one older slot, which its header alone shows.
    local loaded_at, etag, size = struct.unpack('>dxxxxxxxxxxxxxxxxxxxxBI4', raw, 17)
    if loaded_at > a.newer[i] or #raw > 1 + HEADER_SIZE + etag + size then
      local slot = pick(parse(raw), stamps[i] or stamps[1], a.as_of)
      found = slot and slot.loaded_at > a.newer[i] and fresh(slot)
    end
  end
  if holder and alive[holder] == nil then alive[holder] = holder ~= a.token and lease_lives(holder) end
  if found then
    exceptions[#exceptions + 1] = {i, 'found', raw}
  elseif holder and alive[holder] then
    exceptions[#exceptions + 1] = {i, 'busy'}
  elseif failures[i] and cmsgpack.unpack(failures[i])[1] > now then
    exceptions[#exceptions + 1] = {i, 'failed', failures[i]}
  elseif a.token then
    local n = #taken
    taken[n + 1], taken[n + 2] = text, a.token
  end
end

if #taken > 0 then
  -- A killed process leaves its fields behind; each lease clears away one.
  local other = call('HRANDFIELD', LEASES, 1, 'WITHVALUES')
  if other[1] and not lease_lives(other[2]) then call('HDEL', LEASES, other[1]) end
  call('HSET', LEASES, unpack(taken))
end
return cmsgpack.pack({now, stamps, exceptions, a.want_old and raws or {}})
