-- A cache has an index for each revision of it that is running, and `indexes` lists them. One has the plain
-- names (`due`, `meta`, ...), which are all that 0.1.0 knows; the others have `i:<revision>:` before them.
-- An index is {revision, definition, app, life, publish, plain, calendar, since, seen, back}, and here also its `prefix`.
-- Keys: indexes due sources cutoffs:
local INDEXES = CACHE .. 'indexes'
local LAPSE = 5  -- seconds of silence after which a revision has gone

local function prefix_of(index) return index.plain and CACHE or CACHE .. 'i:' .. index.revision .. ':' end

-- If no revision has the plain names, they are listed all the same, under the revision ''.
local listed
local function indexes()
  if not listed then
    local taken
    listed = {}
    for i, packed in ipairs(call('HVALS', INDEXES)) do
      listed[i] = cmsgpack.unpack(packed)
      listed[i].prefix, taken = prefix_of(listed[i]), taken or listed[i].plain
    end
    if not taken then listed[#listed + 1] = {revision = '', plain = true, prefix = CACHE, since = -1, seen = 0, back = 0} end
  end
  return listed
end

local function index_of(revision)
  for _, index in ipairs(indexes()) do
    if index.revision == revision then return index end
  end
end

local function newest(candidates)
  local best
  for _, index in ipairs(candidates) do
    if not best or index.since > best.since or (index.since == best.since and index.revision > best.revision) then best = index end
  end
  return best
end

-- The index of `a.revision`, if it has one or can take over one that is nobody's.
local function own_index() return index_of(a.revision) or index_of('') end

-- For those who only look. A schedule that nobody runs is held against the keys that are kept now.
local function shown_index() return own_index() or newest(indexes()) end

-- The reasons for which an index keeps keys. Each is {until or 0, cutover instants, lead, terms}, and while it
-- is being withdrawn it has no instants, but those that it had in fifth place.
local function sources(index)
  if not index.sources then
    index.sources = pairs_of(call('HGETALL', index.prefix .. 'sources'))
    for name, packed in pairs(index.sources) do index.sources[name] = cmsgpack.unpack(packed) end
  end
  return index.sources
end

-- An index's cutovers still to come: instant -> when staging for it begins.
local function stages(index)
  local found = {}
  for _, source in pairs(sources(index)) do
    for _, instant in ipairs(source[2]) do
      if instant > now then found[instant] = math.min(found[instant] or instant, source[3] and instant - source[3] or 0) end
    end
  end
  return found
end

local function stage_queue(index, instant) return index.prefix .. 'stage:' .. exact(instant) end

-- The names that an index has or may have, less its prefix.
local COLLECTIONS = {'due', 'urgent', 'wanted', 'tagged'}
local function names_of(index)
  local names = {'sources', unpack(COLLECTIONS)}
  for name in pairs(sources(index)) do names[#names + 1] = 'in:' .. name end
  for instant in pairs(stages(index)) do names[#names + 1] = 'stage:' .. exact(instant) end
  return names
end

local function need_index(index, prefix)
  prefix = prefix or index.prefix
  need_always(prefix .. 'meta')
  if not need_always(index.prefix .. 'sources') then return end
  for _, name in ipairs(names_of(index)) do need_always(prefix .. name) end
end

-- The instants of cut_off.lua, each scored by when it may be forgotten. MARKER among an instant's keys means all.
local CUTOFFS = CACHE .. 'cutoffs:' .. (c.app or '')
local function cutoff_keys(instant) return CUTOFFS .. ':' .. instant end

-- Of every index, what the change of a value may touch: its due keys and its cutovers.
local function need_schedules()
  for _, index in ipairs(indexes()) do
    need_always(index.prefix .. 'due')
    if need_always(index.prefix .. 'sources') then
      for name, source in pairs(sources(index)) do
        if #source[2] > 0 then need_always(index.prefix .. 'in:' .. name) end
      end
      for instant in pairs(stages(index)) do need_always(stage_queue(index, instant)) end
    end
  end
end

local cutoffs
local function need_cutoffs()
  cutoffs = need_always(CUTOFFS) and call('ZRANGEBYSCORE', CUTOFFS, NOW, '+inf') or {}
  for _, instant in ipairs(cutoffs) do need_always(cutoff_keys(instant)) end
end

-- {the key of its members, its instants} for each cutover of every index of this app, which share values.
local function cutovers()
  local found = {}
  for _, index in ipairs(indexes()) do
    for name, source in pairs(sources(index)) do
      if #source[2] > 0 and (index.app or '') == c.app then found[#found + 1] = {index.prefix .. 'in:' .. name, source[2]} end
    end
  end
  return found
end

-- The same, with the cutovers that no index has opened. Nothing is staged for those.
local function cutovers_and_cutoffs()
  local found = cutovers()
  for _, instant in ipairs(cutoffs) do
    local members = cutoff_keys(instant)
    found[#found + 1] = {members, {tonumber(instant)}, unopened = true, all = call('HEXISTS', members, MARKER) == 1}
  end
  return found
end

local function is_cutover(text, instant, events)
  for _, event in ipairs(events) do
    for _, each in ipairs(event[2]) do
      if each == instant and call('HEXISTS', event[1], text) == 1 then return true end
    end
  end
  return false
end

local function move_due(queue, texts, at)
  local moves, score = {}, at == now and NOW or exact(at)  -- printing a number is most of the cost
  for i, text in ipairs(texts) do moves[2 * i - 1], moves[2 * i] = score, text end
  call('ZADD', queue, 'XX', unpack(moves))
end

-- Has kept keys reloaded, and staged again, without waiting for a read. `stored` is a definition that has values.
local function make_due(texts, stored)
  for _, index in ipairs(indexes()) do
    if not stored or (index.definition or stored) ~= stored then move_due(index.prefix .. 'due', texts, now) end
    for instant, opens_at in pairs(stages(index)) do move_due(stage_queue(index, instant), texts, math.max(now, opens_at)) end
  end
end

-- Ends one reason to keep a key. Returns whether it was the last.
local function let_go(index, source, text)
  call('HDEL', index.prefix .. 'in:' .. source, text)
  for name in pairs(sources(index)) do
    if call('HEXISTS', index.prefix .. 'in:' .. name, text) == 1 then return false end
  end
  call('ZREM', index.prefix .. 'due', text)
  return true
end

-- Returns how many keys a source has left, and forgets one that has none.
local function close_source(index, source)
  local left = math.max(0, call('HLEN', index.prefix .. 'in:' .. source) - 1)
  if left == 0 then
    call('DEL', index.prefix .. 'in:' .. source)
    call('HDEL', index.prefix .. 'sources', source)
  end
  return left
end

-- Whether a field of the plain `meta` is about the cache. The others are notes of one index.
local function is_shared(field)
  return field == 'voided' or field == 'out_of_turn' or string.sub(field, 1, 8) == 'trigger:' or string.sub(field, 1, 5) == 'rows:'
    or string.sub(field, 1, 4) == 'cut:' or string.sub(field, 1, 8) == 'publish:'
end

