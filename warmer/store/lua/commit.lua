-- Stores loaded values, each only while the loader's lease and generations still stand.
-- Uses: _cache.lua _indexes.lua _entry.lua _fenced.lua _generations.lua _invalidated.lua _voided.lua _dependents.lua _published.lua _publisher.lua _sample.lua
-- Keys: lease:{token} good failing unannounced v:{texts}
-- The caller adds the keys that record a lagging origin's invalidations, and the lists of dependents.
-- Arguments: token; texts; values (one-slot strings); drop_at (ms, as text); tags; staged; in_turn; last;
--   joined (key -> the token of a lease that this load shares); snapshot_at (when its transaction began);
--   refresh (it replaces the values of every definition, as a `set` does); refused (the keys that a dependency fences).
-- Result: {fenced indexes, {index, flags, expires_at, margin} for values cut short or marked,
--   indexes of values stored under a former generation, how many values are the same as before, now, tags to sweep}.
local texts, LEASES = a.texts, CACHE .. 'leases'
need_schedules()
need_cutoffs()
need_published(texts)
if lacking then return lacking end
local names = prefixed(CACHE .. 'v:', texts)
local raws = call('MGET', unpack(names))
local holders = call('HMGET', LEASES, unpack(texts))
local events = cutovers_and_cutoffs()
local instants = instants_of(texts, events)
local fenced, shortened, former, mine, changed, unannounced, withdrawn = {}, {}, {}, {}, {}, {}, {}
local unpublished = {}  -- the caller publishes those of a former generation
local fresh_starts, unchanged = {}, 0  -- for `warmer report`
local MOST_UNANNOUNCED = 10000

local function cut_for_lag(slot, text, tags)
  local marks = prefixed(SHARD .. '@lag:', tags or {})
  for _, tag in ipairs(tags_needed(slot)) do marks[#marks + 1] = SHARD .. '@lag:' .. tag end
  marks[#marks + 1] = CACHE .. 'lag'
  marks[#marks + 1] = CACHE .. 'lag:' .. text
  local latest = 0
  for _, at in ipairs(call('MGET', unpack(marks))) do latest = math.max(latest, tonumber(at) or 0) end
  return cut(slot, latest + c.lag, LAGGED)
end

local function same_value(one, other)
  local function payload(slot) return sub(slot.raw, slot.first + slot.etag, slot.first + slot.etag + slot.size - 1) end
  return has(one, ABSENT) == has(other, ABSENT) and one.size == other.size and payload(one) == payload(other)
end

-- Puts `new` among the slots that still matter. Returns those, when to drop them, and whether readers' copies are outdated.
local function merge(text, raw, new, last)
  local old = parse(raw)
  local before = pick(old, new.stamp, a.staged and new.as_of or nil)
  local slots, same = {new}, false
  for _, slot in ipairs(old) do
    local keep
    if slot.definition ~= c.definition then
      keep = slot.expires_at + 60 > now and not a.refresh
    elseif slot.stamp == new.stamp then
      keep = slot.as_of > new.as_of or (a.staged and slot.as_of < new.as_of)
    end
    if has(slot, APART) then need_of(CACHE .. 'large:', text) end
    same = same or (slot.definition == c.definition and not hidden(slot) and same_value(slot, new))
    if keep and #slots < 8 + 2 * #events then
      slots[#slots + 1] = slot
      last = math.max(last, slot.expires_at + c.stale)
    end
  end
  if same then unchanged = unchanged + 1 end
  if a.staged or not before or has(before, OUTDATED + SOFTENED + LAGGED) then fresh_starts[#fresh_starts + 1] = text end
  if not before then return slots, last, a.staged end
  local differs = has(before, ABSENT) ~= has(new, ABSENT) or body(before) ~= body(new)
  if differs and not has(before, OUTDATED + SOFTENED + LAGGED) and not has(new, OUTDATED) then unannounced[#unannounced + 1] = text end
  return slots, last, a.staged or differs
end

-- The lease covers the load, and this the time before it:
--
--   transaction begins ... row becomes v2, invalidate ... lease ... the transaction still reads v1
local function all_tags(text, tags) return {CACHED .. c.name, CACHED .. c.name .. ':' .. text, unpack(tags or {})} end
local function outdated(text, raw, tags, stamp)
  local present = pick(parse(raw), stamp)
  return (present and present.loaded_at > a.snapshot_at) or invalidated_since(a.snapshot_at, all_tags(text, tags))
end

-- A refresh whose lease a later one took must not leave an older value in place. That value also shows that
-- no invalidation came in between, since one would have dropped it.
local function replaces_older(raw, new, tags)
  local present = new.stamp == stamp_of(tags) and pick(parse(raw), new.stamp)
  return present and present.loaded_at < new.loaded_at and not has(present, SOFTENED + OUTDATED)
end

-- For the reads that are waiting, if there are any. It takes the place of an older one, and of its payload.
local function need_late(text, value)
  local present = not a.staged and need_of(CACHE .. 'late:', text) and call('GET', CACHE .. 'late:' .. text)
  for _, raw in ipairs(present and {present, value} or {}) do
    if #raw > 0 and has(parse(raw)[1], APART) then need_of(CACHE .. 'large:', text) end
  end
end

local function share_late(text, value)
  local key = CACHE .. 'late:' .. text
  local present = not a.staged and call('GET', key)
  if not present then return end
  local old, new = parse(present)[1], parse(value)[1]
  if old and old.loaded_at > new.loaded_at then old, new = new, old else redis.pcall('SET', key, value, 'PX', LATE_FOR) end
  if old and digest(old) and digest(old) ~= digest(new) and call('EXISTS', CACHE .. 'v:' .. text) == 0 then
    call('HDEL', CACHE .. 'large:' .. text, digest(old))
  end
end

local function is_kept(text)
  for _, index in ipairs(indexes()) do
    if call('ZSCORE', index.prefix .. 'due', text) then return true end
  end
end

-- Reloads by another revision are out of turn too.
local in_turn = a.in_turn and #indexes() == 1
local values, drop_at, token = a.values, a.drop_at, a.token
local merged = {}  -- for each key: false if it is fenced, or {slots, when to drop them} unless its value is all there is

local simple = #events == 0 and c.lag == 0 and not a.staged and not a.refresh

-- The value takes the place of one with the same definition, stamp and flags, or of none, so nothing is to be merged.
local function replaces_its_like(i, head)
  local value, raw = values[i], raws[i]
  if not raw then
    fresh_starts[#fresh_starts + 1] = texts[i]
  elseif sub(raw, 1, 16) ~= head then
    return false
  elseif #raw == #value and byte(raw) == 1 and string.find(raw, sub(value, 45), 45, true) then
    unchanged = unchanged + 1
  elseif single(raw) then
    changed[#changed + 1], unannounced[#unannounced + 1] = texts[i], texts[i]
  else
    return false
  end
  return true
end

-- Decides on a key, and changes nothing yet. Returns whether one with the same lease, tags and head is as simple.
local function judge(i, head)
  local text, value, raw, holder, tags = texts[i], values[i], raws[i], holders[i], a.tags and a.tags[i]
  local leased = token_of(holder) == (a.joined and a.joined[text] or token)
  if leased then mine[#mine + 1] = text end
  local valid = leased and sub(value, 8, 15) == stamp_of(tags)
  -- `within` fences nothing. Whoever reads the value finds its mark in the generation's history.
  local is_former = leased and not valid and not a.staged and was_invalidated_within(tags)
  local mark = leased and #holder > HOLDER and unpack_mark(holder)
  if valid and a.snapshot_at and not mark and invalidated_since(a.snapshot_at, all_tags(text, tags), GENTLY) then
    mark = {at = now, deadline = now}
  end
  valid = (valid or is_former) and not (mark and a.staged)
  if a.refresh and not leased then valid = replaces_older(raw, parse(value)[1], tags) end
  if valid and a.refused and a.refused[text] then
    valid = false
    if a.refresh then withdrawn[#withdrawn + 1] = names[i] end
  end
  if valid and a.snapshot_at then valid = not outdated(text, raw, tags, sub(value, 8, 15)) end
  -- Its occurrence may have been withdrawn since the key was claimed.
  if valid and a.staged then valid = instants[i] and instants[i][parse(value)[1].as_of] end
  local large = byte(value, 16) % (2 * APART) >= APART
  valid = valid and (not large or uploaded(text, parse(value)[1]))
  if valid and is_former then former[#former + 1], unpublished[i] = i, true end
  if not valid then
    fenced[#fenced + 1], merged[i] = i, false
    need_late(text, value)
  elseif simple and not large and not mark and replaces_its_like(i, head) then
    return not (is_former or tags or a.joined or a.refused or a.snapshot_at)
  else
    local slot = parse(value)[1]
    local short = cut_for_events(slot, instants[i])
    if c.lag > 0 then short = cut_for_lag(slot, text, tags) or short end
    if mark then apply_mark(slot, mark) end
    if short or mark then shortened[#shortened + 1] = {i, slot.flags, slot.expires_at, slot.margin} end
    local slots, last, differs = merge(text, raw, slot, drop_at[i] / 1000)
    merged[i] = {slots, last}
    if differs then changed[#changed + 1] = text end
  end
end

-- Nearly every key of a batch is like the one before it.
local usual_holder, usual_head
for i = 1, #texts do
  local head = sub(values[i], 1, 16)
  if head == usual_head and holders[i] == usual_holder and replaces_its_like(i, head) then
    mine[#mine + 1] = texts[i]
  elseif judge(i, head) then
    usual_holder, usual_head = holders[i], head
  end
end
if a.staged then unannounced = {} end
if a.refresh or (#unannounced > 0 and call('EXISTS', CACHE .. 'built_on') == 1) then need_dependents(a.refresh and texts or unannounced) end
local failing = #mine > 0 and call('EXISTS', CACHE .. 'failing') == 1 and need_each(FAILURE, mine)
if lacking then return lacking end

local publish_value = a.names and publisher().publish
-- Its own workers publish it again.
for _, text in ipairs(next(other_names) and not a.staged and changed or {}) do
  if end_other_names(text) then make_due({text}) end
end
for i = 1, #texts do
  local text, value, all = texts[i], values[i], merged[i]
  if all == false then
    share_late(text, value)
    end_fenced(text, token)
  else
    if all then store(text, all[1], all[2]) else call('SET', names[i], value, 'PXAT', drop_at[i]) end
    if a.tags then prolong_generations(a.tags[i], drop_at[i] / 1000) end
    if byte(value) == 2 and is_kept(text) then list_dependent(text, parse(value)[1]) end
    if a.names and not unpublished[i] then
      local slot = all and all[1][1] or parse(value)[1]
      if not all or pick(all[1], slot.stamp) == slot then publish_value(i, slot, a.tags and a.tags[i]) end
    end
    if not in_turn then reload_in_time(text, parse(value)[1], indexes(), a.in_turn) end
  end
end
if #withdrawn > 0 then call('UNLINK', unpack(withdrawn)) end

if #mine > 0 then
  call('HDEL', LEASES, unpack(mine))
  if in_turn then call('HSETNX', KEYS[1], 'out_of_turn', 0) else call('HSET', KEYS[1], 'out_of_turn', NOW) end
  call('SET', CACHE .. 'good', c.definition .. mine[#mine], 'PX', ms(c.ttl + c.stale))
  if failing then call('DEL', unpack(prefixed(FAILURE, mine))) end
end
if a.last then call('DEL', CACHE .. 'lease:' .. a.token) end
if a.refresh then
  make_due(texts, c.definition)
  outdate_dependents(texts, nil, true)
  announce('dropped', texts)
elseif #changed > 0 then
  announce('changed', changed)
end
if #unannounced > 0 and not a.refresh then
  -- What was built on the old values is reloaded too, and nobody has to wait for that.
  outdate_dependents(unannounced, {at = now, deadline = now + UNTIL_RELOADED, soft = true})
  -- The feed may be about to announce them. Those that it does not are counted as missed.
  if c.followed and call('ZCARD', CACHE .. 'unannounced') < MOST_UNANNOUNCED then
    for _, text in ipairs(unannounced) do call('ZADD', CACHE .. 'unannounced', now, text) end
    call('EXPIRE', CACHE .. 'unannounced', 600)
  end
end
if #fresh_starts > 0 then note_fresh_starts(fresh_starts, parse(values[1])[1].as_of) end
return cmsgpack.pack({fenced, shortened, former, unchanged, now, unswept})
