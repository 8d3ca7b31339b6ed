-- Drops keys, marks them, or sets one. It fences the loads in progress by deleting their leases, or with
-- `within` marks those too.
-- Uses: _cache.lua _indexes.lua _entry.lua _fenced.lua _generations.lua _invalidated.lua _voided.lua _dependents.lua _sample.lua
-- Arguments: texts; receipt; longest_load (seconds); grace ({soft, within});
--   or value (a one-slot string), with tags, token, life, deadline and sampled ({rank, most}).
-- Result: whether the value was stored. If it was not, the key is dropped.
local texts, mark = a.texts, mark_of(a.grace)
local names = prefixed(CACHE .. 'v:', texts)

-- A write that sat in a frozen server's socket must not land after a later one, hence the deadline.
-- This comes first, so that a full Redis refuses it.
local stored = a.value and now <= a.deadline and uploaded(texts[1], parse(a.value)[1])
  and not redis.pcall('SET', names[1], '').err
local holders = call('HMGET', CACHE .. 'leases', unpack(texts))
call('DEL', unpack(prefixed(FAILURE, texts)))
if mark and mark.deadline then
  for i, holder in ipairs(holders) do
    local first = holder and #holder > HOLDER and unpack_mark(holder) or mark
    local both = {at = first.at, deadline = math.min(first.deadline, mark.deadline), soft = first.soft and mark.soft}
    if holder then call('HSET', CACHE .. 'leases', texts[i], pack_mark(both) .. sub(holder, -HOLDER)) end
  end
else
  call('HDEL', CACHE .. 'leases', unpack(texts))
  for i, holder in ipairs(holders) do note_fenced(texts[i], holder) end
end

if stored then
  local slot = parse(a.value)[1]
  slot.stamp = stamp_of(a.tags and a.tags[1], a.token, a.life)
  slot.expires_at = now + slot.expires_at - slot.loaded_at
  slot.loaded_at, slot.as_of = now, now
  call('HSET', KEYS[1], 'out_of_turn', exact(now))
  reload_in_time(texts[1], slot, indexes())
  cut_for_events(slot, instants_of(texts, cutovers_and_cutoffs())[1])
  local drop_at = slot.expires_at + (has(slot, ABSENT) and 0 or c.stale)
  store(texts[1], {slot}, drop_at)
  prolong_generations(a.tags and a.tags[1], drop_at)
  note_set(texts[1], unpack(a.sampled))
elseif mark then
  for i, raw in ipairs(call('MGET', unpack(names))) do
    local slots = {}
    for _, slot in ipairs(parse(raw)) do
      if not hidden(slot) then
        apply_mark(slot, mark)
        slots[#slots + 1] = slot
      end
    end
    if raw then rewrite(texts[i], slots) end
  end
else
  call('UNLINK', unpack(names))
  -- A read that is waiting may yet take the payload of a fenced load.
  local awaited, unwanted = call('MGET', unpack(prefixed(CACHE .. 'late:', texts))), {}
  for i, key in ipairs(prefixed(CACHE .. 'large:', texts)) do
    if awaited[i] then call('PEXPIRE', key, 2 * LATE_FOR) else unwanted[#unwanted + 1] = key end
  end
  if #unwanted > 0 then call('UNLINK', unpack(unwanted)) end
end

for _, text in ipairs(c.lag > 0 and texts or {}) do
  call('SET', CACHE .. 'lag:' .. text, exact(now), 'PX', ms(c.lag + a.longest_load))
end
make_due(texts, stored and c.definition)

if c.followed then call('ZREM', CACHE .. 'unannounced', unpack(texts)) end
outdate_dependents(texts, mark, true)
announce(mark and 'softened' or 'dropped', texts, a.grace)
give_receipt()
return cmsgpack.pack(stored or false)
