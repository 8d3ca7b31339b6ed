-- Publishes values that were read a moment ago, unless they have been replaced or invalidated since.
-- Uses: _cache.lua _indexes.lua _entry.lua _generations.lua _invalidated.lua _voided.lua _dependents.lua _published.lua _publisher.lua
-- Keys: v:{texts}
-- Arguments: texts; tags; read_at; values (for each key {as_of, flags, expires_at, margin}, as the read found them,
--   or false if this definition has none, in which case another's goes).
-- Result: true.
need_published(a.texts)
if lacking then return lacking end

local own = publisher()
for i, raw in ipairs(call('MGET', unpack(prefixed(CACHE .. 'v:', a.texts)))) do
  local as_of, flags, expires_at, margin = unpack(a.values[i] or {})
  if not as_of and (published_by[a.texts[i]] or c.definition) ~= c.definition and own.owns_names() then call('DEL', a.names[a.texts[i]]) end
  local tags, slot = a.tags and a.tags[i], nil
  for _, each in ipairs(parse(raw)) do
    if each.definition == c.definition and not hidden(each) and (not slot or each.as_of > slot.as_of) then slot = each end
  end
  local reaching = {CACHED .. c.name, OWN_TAG .. a.texts[i], unpack(tags or {})}
  if slot and slot.as_of == as_of and not invalidated_since(a.read_at, reaching) and not invalidated_since(a.read_at, reaching, GENTLY) then
    local as_read = own.served_until({flags = flags, expires_at = expires_at, margin = margin})
    slot.flags, slot.expires_at = 0, math.min(as_read, own.served_until(slot))
    own.publish(i, slot, tags)
  end
end
return cmsgpack.pack(true)
