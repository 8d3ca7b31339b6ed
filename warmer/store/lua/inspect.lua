-- Describes keys from their headers alone, so that large values cost no more than small ones. Writes nothing.
-- Uses: _cache.lua _indexes.lua _entry.lua
-- Keys: v:{texts} f:{texts}
-- Arguments: revision; texts; tags; reasons (to also name the sources that keep each key).
-- Result: for each key {slots, due, queued for an event, leased, failure record, sources, superseded}.
--   Superseded: it has a value from before a `clear` or a tag's invalidation with `within`.
--   A slot is {flags, loaded_at, as_of, expires_at, size}; only this definition's valid ones are given.
local texts, found, index = a.texts, {}, shown_index()
need_index(index)
if lacking then return lacking end
local dues = call('ZMSCORE', index.prefix .. 'due', unpack(texts))
local urgent = call('ZMSCORE', index.prefix .. 'urgent', unpack(texts))
local holders = call('HMGET', CACHE .. 'leases', unpack(texts))
local failures = call('MGET', unpack(prefixed(CACHE .. 'f:', texts)))
local kept_for = a.reasons and sources(index) or {}

local function slots_of(name, valid)
  local slots, length, at, older = {}, call('STRLEN', name), 1, false
  local version = call('GETRANGE', name, 0, 0)
  if version ~= VERSION and version ~= WITH_DEPENDENCIES then return slots end
  local header = HEADER_SIZE + (version == VERSION and 0 or 4)
  while at < length do
    if at + header > length then return {} end
    local head = call('GETRANGE', name, at, at + header - 1)
    local definition, stamp, flags, loaded_at, as_of, expires_at, _, etag, size = struct.unpack(HEADER, head)
    at = at + header + etag + size + (version == VERSION and 0 or struct.unpack('>I4', head, HEADER_SIZE + 1))
    if at > length then return {} end
    if definition == c.definition and stamp == valid then
      slots[#slots + 1] = {flags, loaded_at, as_of, math.min(expires_at, loaded_at + c.ttl), size}
    elseif definition == c.definition then
      older = true
    end
  end
  return slots, older
end

for i, text in ipairs(texts) do
  local reasons = {}
  for name in pairs(kept_for) do
    if call('HEXISTS', index.prefix .. 'in:' .. name, text) == 1 then reasons[#reasons + 1] = name end
  end
  local tags = a.tags and a.tags[i]
  local slots, older = slots_of(CACHE .. 'v:' .. text, stamp_of(tags))
  found[i] = {
    slots, tonumber(dues[i]) or false, urgent[i] ~= false, lease_lives(holders[i]), failures[i], reasons,
    older and was_invalidated_within(tags) or false,
  }
end
return lacking or cmsgpack.pack(found)
