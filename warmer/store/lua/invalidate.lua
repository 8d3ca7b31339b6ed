-- Drops keys, marks them, or sets one. It fences the loads in progress by deleting their leases, or with
-- `within` marks those too.
-- Uses: _cache.lua _indexes.lua _entry.lua _fenced.lua _generations.lua _invalidated.lua _voided.lua _dependents.lua _published.lua _publisher.lua _sample.lua _receipts.lua
-- Keys: failing unannounced v:{texts} large:{texts} @tag:\x01{cache}:{texts}
-- Arguments: texts; longest_load (seconds); grace ({soft, within});
--   or value (a one-slot string), with tags, token, life, deadline and sampled ({rank, most}).
-- Result: {whether the value was stored, the tags whose published keys are to be swept}. A value that is not stored drops the key.
--   Or false, if the write was overtaken.
if overtaken then return cmsgpack.pack(false) end
local texts, mark = a.texts, mark_of(a.grace)
local names = prefixed(CACHE .. 'v:', texts)

need_schedules()
if a.value then need_cutoffs() end
need_dependents(texts)
need_published(texts)
if c.lag > 0 then need_each(CACHE .. 'lag:', texts) end
local failing = call('EXISTS', CACHE .. 'failing') == 1 and need_each(FAILURE, texts)
local large = prefixed(CACHE .. 'large:', texts)
local any_large = call('EXISTS', unpack(large)) > 0 and need_each(CACHE .. 'late:', texts)
if lacking then return lacking end

-- A write that sat in a frozen server's socket must not land after another process's, hence the deadline.
-- This comes first, so that a full Redis refuses it.
local stored = a.value and now <= a.deadline and uploaded(texts[1], parse(a.value)[1])
  and not redis.pcall('SET', names[1], '').err
local holders = call('HMGET', CACHE .. 'leases', unpack(texts))
even_when_full()
if failing then call('DEL', unpack(prefixed(FAILURE, texts))) end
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

for _, text in ipairs(texts) do end_published(text, mark and mark.deadline or 0) end
local republish = stored and end_other_names(texts[1])
if stored then
  local slot = parse(a.value)[1]
  slot.stamp = stamp_of(a.tags and a.tags[1], a.token, a.life)
  slot.expires_at = now + slot.expires_at - slot.loaded_at
  slot.loaded_at, slot.as_of = now, now
  call('HSET', KEYS[1], 'out_of_turn', NOW)
  reload_in_time(texts[1], slot, indexes())
  cut_for_events(slot, instants_of(texts, cutovers_and_cutoffs())[1])
  local drop_at = slot.expires_at + (has(slot, ABSENT) and 0 or c.stale)
  store(texts[1], {slot}, drop_at)
  prolong_generations(a.tags and a.tags[1], drop_at)
  note_set(texts[1], unpack(a.sampled))
  if a.names then publisher().publish(1, slot, a.tags and a.tags[1]) end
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
  for i, awaited in ipairs(any_large and call('MGET', unpack(prefixed(CACHE .. 'late:', texts))) or {}) do
    if awaited then call('PEXPIRE', large[i], 2 * LATE_FOR) else call('UNLINK', large[i]) end
  end
end

for _, text in ipairs(c.lag > 0 and texts or {}) do
  call('SET', CACHE .. 'lag:' .. text, NOW, 'PX', ms(c.lag + a.longest_load))
end
make_due(texts, stored and not republish and c.definition)

if c.followed then call('ZREM', CACHE .. 'unannounced', unpack(texts)) end
outdate_dependents(texts, mark, true)
announce(mark and 'softened' or 'dropped', texts, a.grace)
give_receipt()
return cmsgpack.pack({stored or false, unswept})
