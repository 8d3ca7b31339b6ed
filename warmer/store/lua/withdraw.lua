-- Takes one step through an occurrence that was moved, changed or called off, and takes back what it did.
-- Uses: _cache.lua _indexes.lua _entry.lua _generations.lua _invalidated.lua _voided.lua _dependents.lua _published.lua _restage.lua
-- Arguments: revision (whose index has the source); source; terms (as they were judged); cursor;
--   false_start (a cutover that has passed and should not have: every value from then on goes);
--   of_row (all values of its keys are loaded again); texts (only these keys leave, and the source stays).
-- Result: {next cursor, keys left in the source, texts that are no longer kept}.
local index, released = index_of(a.revision), {}
for _, each in ipairs(indexes()) do need_index(each) end
if lacking then return lacking end
local source = index and sources(index)[a.source]
local as_judged = source and (a.texts or (source[4] or '') == a.terms and (source[5] or a.cursor == '0'))
if not as_judged then return cmsgpack.pack({'0', 0, released}) end

local instants = {}
for _, instant in ipairs(source[5] or source[2]) do instants[instant] = true end

local page = a.texts and {'0', a.texts} or call('HSCAN', index.prefix .. 'in:' .. a.source, a.cursor, 'COUNT', 250)
local texts = {}
for i = 1, #page[2], a.texts and 1 or 2 do
  if page[2][i] ~= MARKER then texts[#texts + 1] = page[2][i] end
end
for _, each in ipairs(indexes()) do
  for instant in pairs(instants) do need_always(stage_queue(each, instant)) end
end
if #texts > 0 and next(instants) then
  need_each(CACHE .. 'v:', texts)
  need_each(CACHE .. 'large:', texts)
  need_dependents(texts)
  need_published(texts)
end
if lacking then return lacking end

even_when_full()
if not (source[5] or a.texts) then
  -- From here on no value is cut at its instants, and none is staged for them.
  source[2], source[3], source[4], source[5] = {}, source[3] or 0, a.terms, source[2]
  call('HSET', index.prefix .. 'sources', a.source, cmsgpack.pack(source))
  call('HSET', index.prefix .. 'meta', 'withdrawn:' .. a.source, 1)
  -- 0.1.0 writes no terms, and would open its occurrence again if the count went.
  if a.terms ~= '' then call('HDEL', index.prefix .. 'meta', 'count:' .. a.source) end
end

-- Returns whether the present value is gone, or ends at one of the instants.
local function unstage(text)
  local name, slots, outdated = CACHE .. 'v:' .. text, {}, false
  for _, slot in ipairs(parse(call('GET', name))) do
    if a.false_start and slot.as_of >= a.false_start and not hidden(slot) then
      outdated = true
      end_published(text, 0)
    elseif not (hidden(slot) and instants[slot.as_of]) then
      slots[#slots + 1], outdated = slot, outdated or instants[slot.expires_at]
    end
  end
  if #slots > 0 then call('SET', name, serialise(slots), 'KEEPTTL') else call('UNLINK', name, CACHE .. 'large:' .. text) end
  return outdated
end

local function awaited(text)
  for name, other in pairs(sources(index)) do
    if other[1] > 0 and call('HEXISTS', index.prefix .. 'in:' .. name, text) == 1 then return true end
  end
end

local events = cutovers()
for _, text in ipairs(texts) do
  if let_go(index, a.source, text) then released[#released + 1] = text end
  if not awaited(text) then call('ZREM', index.prefix .. 'urgent', text) end
  local outdated = next(instants) and (unstage(text) or a.of_row)
  for _, each in ipairs(next(instants) and indexes() or {}) do
    if outdated then call('ZADD', each.prefix .. 'urgent', now, text) end
    -- Another occurrence may have the same instant, and its value went with the others.
    for instant in pairs(instants) do
      local opens_at = stages(each)[instant]
      if opens_at and is_cutover(text, instant, events) then
        call('ZADD', stage_queue(each, instant), 'XX', math.max(now, opens_at), text)
      else
        call('ZREM', stage_queue(each, instant), text)
      end
    end
  end
end

if #texts > 0 and next(instants) then
  if a.of_row then restage(texts, math.huge) end
  -- What was built on a false start goes with it. What was built on a staged value must never go live.
  local mark = {at = now, deadline = now + UNTIL_RELOADED, soft = true}
  for instant in pairs(instants) do
    if instant > now then mark.deadline = math.min(mark.deadline, instant) end
  end
  outdate_dependents(texts, not a.false_start and mark or nil, true)
  call('HDEL', CACHE .. 'leases', unpack(texts))
  -- Not `changed`: a reader prefers its own copy to an older value in Redis, and a staged one is never older.
  announce('dropped', texts)
end
return cmsgpack.pack({page[1], close_source(index, a.source), released})
