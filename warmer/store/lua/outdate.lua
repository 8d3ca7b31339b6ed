-- Writes into kept values the marks that their dependencies have left them, and has them reloaded.
-- Uses: _cache.lua _indexes.lua _entry.lua
-- Keys: v:{texts}
-- Arguments: texts; marks (for each key, a list of {the value's as_of, at, deadline or false, soft}).
-- Result: how many keys that changed.
need_schedules()
if lacking then return lacking end
local changed = {}
for i, text in ipairs(a.texts) do
  local raw, slots = call('GET', CACHE .. 'v:' .. text), {}
  for _, slot in ipairs(parse(raw)) do
    local keep = true
    for _, mark in ipairs(a.marks[i]) do
      if slot.definition == c.definition and slot.as_of == mark[1] then
        keep = not hidden(slot)
        apply_mark(slot, {at = mark[2], deadline = mark[3] or nil, soft = mark[4]})
      end
    end
    if keep then slots[#slots + 1] = slot end
  end
  if raw and serialise(slots) ~= raw then
    even_when_full()
    rewrite(text, slots)
    changed[#changed + 1] = text
  end
end
if #changed > 0 then make_due(changed) end
return cmsgpack.pack(#changed)
