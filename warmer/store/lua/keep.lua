-- Keeps a page of keys for one reason, and makes due in time those whose values are missing or end early.
-- Uses: _cache.lua _indexes.lua _entry.lua _heat.lua _generations.lua _invalidated.lua _voided.lua _dependents.lua _published.lua _restage.lua
-- Keys: v:{texts}
-- Arguments: revision; texts; slots (each key's next); tags; began (the start of this round); half_life; never;
--   margin (before a value's end; without it, values run out); missing_ttl;
--   source, round and record (see _indexes.lua), unless this is only an audit;
--   queues ({name, due time, perhaps an expiry}) of an event; marks and outdated_before (see `Edit`) of a row.
--   publishes.
-- Result: {the newly kept keys that have dependencies, which may have ended before they were listed;
--   the newly kept keys that have values, if those are to be published}.
local index = own_index()
if not index then return cmsgpack.pack({{}, {}}) end
local texts, DUE = a.texts, index.prefix .. 'due'
local cuts = a.source and a.record[2] or {}
local names = prefixed(CACHE .. 'v:', texts)
if a.source and need_always(index.prefix .. 'sources') then sources(index)[a.source] = a.record end
need_index(index)
need_schedules()
for _, queue in ipairs(a.queues) do need_always(index.prefix .. queue[1]) end
if #cuts > 0 then
  need_dependents(texts)
  need_published(texts)
end
if lacking then return lacking end

local function read()
  local found = {}
  for i, raw in ipairs(call('MGET', unpack(names))) do found[i] = parse(raw) end
  return found, call('HMGET', CACHE .. 'leases', unpack(texts))
end

local entries, holders = read()
local scores, listable = call('ZMSCORE', DUE, unpack(texts)), {}
for i, slots in ipairs(entries) do
  lease_lives(holders[i])
  for _, slot in ipairs(slots) do
    if has(slot, APART) then need_of(CACHE .. 'large:', texts[i]) end
    for _, tag in ipairs(a.source and not scores[i] and slot.needs > 0 and tags_needed(slot) or {}) do
      listable[i] = would_like(CACHE .. 'needs:' .. tag) and listable[i] ~= false or false
    end
  end
end
if lacking then return lacking end

if a.source then
  -- Two rounds may overlap. The older must not mark keys as older than the other is about to sweep.
  local round = math.max(a.round, tonumber(call('HGET', index.prefix .. 'in:' .. a.source, MARKER)) or 0)
  local members, mark = {MARKER, exact(round)}, round_mark(round)
  for i, text in ipairs(texts) do members[2 * i + 1], members[2 * i + 2] = text, a.marks and a.marks[i] or mark end
  call('HSET', index.prefix .. 'in:' .. a.source, unpack(members))
  call('HSET', index.prefix .. 'sources', a.source, cmsgpack.pack(a.record))
  if a.marks and #cuts > 0 then
    restage(texts, a.outdated_before)
    entries, holders = read()
  end
end

-- When a value ends by this revision's timings, and when its reload is to begin. A cutover is no such end.
local function span(slot)
  local absent = has(slot, ABSENT)
  local ends_at = slot.loaded_at + (absent and a.missing_ttl or c.ttl)
  local cut_over = has(slot, HARD) and slot.margin == 0 and not has(slot, LAGGED + SHORT)
  if not cut_over then ends_at = math.min(ends_at, slot.expires_at) end
  local life = ends_at - slot.loaded_at
  return ends_at, ends_at - (has(slot, LAGGED) and 0 or absent and life / 4 or a.margin * life / c.ttl)
end

local heats = call('ZMSCORE', CACHE .. 'hot', unpack(texts))
local due, staging, unlisted, unpublished = {}, stages(index), {}, {}

for i, text in ipairs(texts) do
  local slots, score = entries[i], tonumber(scores[i])
  local stamp = stamp_of(a.tags and a.tags[i])
  local slot = pick(slots, stamp)
  local at
  if lease_lives(holders[i]) and definition_of(holders[i]) == c.definition and stamp_held(holders[i]) == stamp then
    at = (not score or score >= a.never) and a.slots[i] or nil  -- it is being loaded now
  elseif a.source and score and score > now and score < now + 80 and is_pinned(score) then
    at = nil  -- it is claimed, or backing off
  elseif not slot and #a.queues > 0 then
    at = not score and a.slots[i] or nil  -- the event's own queue loads it, not the routine's fifth of the budget
  elseif not slot or (has(slot, HARD) and not fresh(slot)) or not uploaded(text, slot) then
    at = due_by_heat(index, heats[i], a.began, a.half_life)
    if score and score < at then at = nil end
  elseif a.margin or has(slot, ABSENT) then
    local ends_at, reload_at = span(slot)
    if not score or score > ends_at then at = math.max(a.began, math.min(a.slots[i], reload_at)) end
    if at and score and score < at then at = nil end
  else
    at = not score and a.slots[i] or nil
  end
  if listable[i] == false then at = a.began end  -- its reload lists it
  if score or a.source then
    if at then due[#due + 1], due[#due + 2] = at, text end
    for _, tag in ipairs(a.tags and a.tags[i] or {}) do
      if tag ~= MARKER then call('ZADD', index.prefix .. 'tagged', 0, tag .. '\0' .. text) end
    end
  end

  if a.publishes and a.source and slot and not score then unpublished[#unpublished + 1] = text end
  if listable[i] and slot then
    list_dependent(text, slot)
    unlisted[#unlisted + 1] = text
  end

  local shortened = false
  for _, instant in ipairs(cuts) do
    for _, each in ipairs(slots) do shortened = cut(each, instant) or shortened end
    cut_published(text, slots, instant)
  end
  if shortened then call('SET', names[i], serialise(slots), 'KEEPTTL') end
  for instant, opens_at in pairs(a.source and {} or staging) do
    if not pick(slots, stamp, instant) then call('ZADD', stage_queue(index, instant), 'XX', math.max(now, opens_at), text) end
  end
end
if #due > 0 then call('ZADD', DUE, unpack(due)) end

for _, queue in ipairs(a.queues) do
  local name, members = index.prefix .. queue[1], {}
  -- A key's time also says how new its value must be, so one that is due since later keeps its own.
  -- A claim hides that time, which for an urgent key may be as late as now.
  for i, score in ipairs(call('ZMSCORE', name, unpack(texts))) do
    score = score and math.min(tonumber(score), queue[3] and math.huge or now)
    members[2 * i - 1], members[2 * i] = score and score <= now and math.max(score, queue[2]) or queue[2], texts[i]
  end
  call('ZADD', name, unpack(members))
  if queue[3] then call('PEXPIREAT', name, ms(queue[3])) end
end
for _, instant in ipairs(cuts) do
  -- Once reloaded, what was built on these keys ends at the cutover too.
  if instant > now or instant == cuts[#cuts] then
    outdate_dependents(texts, {at = now, deadline = math.max(now, instant), soft = true}, true)
    break
  end
end
if #cuts > 0 then announce('changed', texts) end
return cmsgpack.pack({unlisted, unpublished})
