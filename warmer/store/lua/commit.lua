-- Stores loaded values, each only while the loader's lease and generations still stand.
-- Uses: _cache.lua _indexes.lua _entry.lua _fenced.lua _generations.lua _invalidated.lua _voided.lua _dependents.lua _sample.lua
-- Arguments: token; texts; values (one-slot strings); drop_at (ms, as text); tags; staged; in_turn; last;
--   joined (key -> the token of a lease that this load shares); snapshot_at (when its transaction began);
--   refresh (it replaces the values of every definition, as a `set` does); refused (the keys that a dependency fences).
-- Result: {fenced indexes, {index, flags, expires_at, margin} for values cut short or marked,
--   indexes of values stored under a former generation, how many values are the same as before, now}.
local texts, LEASES = a.texts, CACHE .. 'leases'
local names = prefixed(CACHE .. 'v:', texts)
local holders = call('HMGET', LEASES, unpack(texts))
local events = cutovers_and_cutoffs()
local instants = instants_of(texts, events)
local fenced, shortened, former, mine, changed, unannounced = {}, {}, {}, {}, {}, {}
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

-- Puts `new` among the slots that still matter. Returns whether readers' copies are now outdated.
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
    same = same or (slot.definition == c.definition and not hidden(slot) and same_value(slot, new))
    if keep and #slots < 8 + 2 * #events then
      slots[#slots + 1] = slot
      last = math.max(last, slot.expires_at + c.stale)
    end
  end
  store(text, slots, last)
  if same then unchanged = unchanged + 1 end
  if a.staged or not before or has(before, OUTDATED + SOFTENED + LAGGED) then fresh_starts[#fresh_starts + 1] = text end
  if not before then return a.staged end
  local differs = has(before, ABSENT) ~= has(new, ABSENT) or body(before) ~= body(new)
  if differs and not has(before, OUTDATED + SOFTENED + LAGGED) and not has(new, OUTDATED) then unannounced[#unannounced + 1] = text end
  return a.staged or differs
end

-- The lease covers the load, and this the time before it:
--
--   transaction begins ... row becomes v2, invalidate ... lease ... the transaction still reads v1
local function all_tags(text, tags) return {CACHED .. c.name, CACHED .. c.name .. ':' .. text, unpack(tags or {})} end
local function outdated(text, tags, stamp)
  local present = pick(parse(call('GET', CACHE .. 'v:' .. text)), stamp)
  return (present and present.loaded_at > a.snapshot_at) or invalidated_since(a.snapshot_at, all_tags(text, tags))
end

-- A refresh whose lease a later one took must not leave an older value in place. That value also shows that
-- no invalidation came in between, since one would have dropped it.
local function replaces_older(text, new, tags)
  local present = new.stamp == stamp_of(tags) and pick(parse(call('GET', CACHE .. 'v:' .. text)), new.stamp)
  return present and present.loaded_at < new.loaded_at and not has(present, SOFTENED + OUTDATED)
end

-- For the reads that are waiting, if there are any. It takes the place of an older one, and of its payload.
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

local simple = #events == 0 and c.lag == 0 and not a.staged and not a.refresh
local stamp = not a.tags and stamp_of()
-- Reloads by another revision are out of turn too.
local in_turn = a.in_turn and #indexes() == 1
local values, drop_at, token, leases, changes = a.values, a.drop_at, a.token, 0, 0
local joined, snapshot_at, holder, leased = a.joined, a.snapshot_at
for i = 1, #texts do
  local text, value, tags = texts[i], values[i], a.tags and a.tags[i]
  if joined then
    leased = token_of(holders[i]) == (joined[text] or token)
  elseif holders[i] ~= holder then
    holder, leased = holders[i], token_of(holders[i]) == token
  end
  if leased then mine[leases + 1], leases = text, leases + 1 end
  local valid = leased and sub(value, 8, 15) == (stamp or stamp_of(tags))
  -- `within` fences nothing. Whoever reads the value finds its mark in the generation's history.
  local is_former = leased and not valid and not a.staged and was_invalidated_within(tags)
  local mark = leased and #holders[i] > HOLDER and unpack_mark(holders[i])
  if valid and snapshot_at and not mark and invalidated_since(snapshot_at, all_tags(text, tags), GENTLY) then
    mark = {at = now, deadline = now}
  end
  valid = (valid or is_former) and not (mark and a.staged)
  if a.refresh and not leased then valid = replaces_older(text, parse(value)[1], tags) end
  if valid and a.refused and a.refused[text] then
    valid = false
    if a.refresh then call('UNLINK', names[i]) end
  end
  if valid and snapshot_at then valid = not outdated(text, tags, sub(value, 8, 15)) end
  -- Its occurrence may have been withdrawn since the key was claimed.
  if valid and a.staged then valid = instants[i] and instants[i][parse(value)[1].as_of] end
  local large = byte(value, 16) % (2 * APART) >= APART
  valid = valid and (not large or uploaded(text, parse(value)[1]))
  local raw = valid and redis.pcall('SET', names[i], value, 'PXAT', drop_at[i], 'GET')
  -- Something of another type lies there, or Redis is full, which the second try then reports.
  if type(raw) == 'table' then raw = not call('SET', names[i], value, 'PXAT', drop_at[i]) end
  if valid and tags then prolong_generations(tags, drop_at[i] / 1000) end
  if valid and is_former then former[#former + 1] = i end
  if valid and byte(value) == 2 and is_kept(text) then list_dependent(text, parse(value)[1]) end
  if valid and not in_turn then reload_in_time(text, parse(value)[1], indexes(), a.in_turn) end
  if not valid then
    fenced[#fenced + 1] = i
    share_late(text, value)
    end_fenced(text, token)
  elseif simple and not large and not mark and (not raw or (single(raw) and sub(raw, 1, 16) == sub(value, 1, 16))) then
    -- The same definition, stamp and flags: there was nothing to merge.
    if not raw then
      fresh_starts[#fresh_starts + 1] = text
    elseif #raw ~= #value or sub(raw, 45) ~= sub(value, 45) then
      changed[changes + 1], unannounced[#unannounced + 1], changes = text, text, changes + 1
    else
      unchanged = unchanged + 1
    end
  else
    local slot = parse(value)[1]
    local short = cut_for_events(slot, instants[i])
    if c.lag > 0 then short = cut_for_lag(slot, text, tags) or short end
    if mark then apply_mark(slot, mark) end
    if short or mark then shortened[#shortened + 1] = {i, slot.flags, slot.expires_at, slot.margin} end
    if merge(text, raw, slot, drop_at[i] / 1000) then changed[changes + 1], changes = text, changes + 1 end
  end
end

if #mine > 0 then
  call('HDEL', LEASES, unpack(mine))
  if in_turn then call('HSETNX', KEYS[1], 'out_of_turn', 0) else call('HSET', KEYS[1], 'out_of_turn', exact(now)) end
  call('SET', CACHE .. 'good', c.definition .. mine[#mine], 'PX', ms(c.ttl + c.stale))
  if call('EXISTS', CACHE .. 'failing') == 1 then call('DEL', unpack(prefixed(FAILURE, mine))) end
end
if a.last then call('DEL', CACHE .. 'lease:' .. a.token) end
if a.refresh then
  make_due(texts, c.definition)
  outdate_dependents(texts, nil, true)
  announce('dropped', texts)
elseif #changed > 0 then
  announce('changed', changed)
end
if #unannounced > 0 and not (a.staged or a.refresh) then
  -- What was built on the old values is reloaded too, and nobody has to wait for that.
  outdate_dependents(unannounced, {at = now, deadline = now + 1e9, soft = true})
  -- The feed may be about to announce them. Those that it does not are counted as missed.
  if c.followed and call('ZCARD', CACHE .. 'unannounced') < MOST_UNANNOUNCED then
    for _, text in ipairs(unannounced) do call('ZADD', CACHE .. 'unannounced', now, text) end
    call('EXPIRE', CACHE .. 'unannounced', 600)
  end
end
if #fresh_starts > 0 then note_fresh_starts(fresh_starts, parse(values[1])[1].as_of) end
return cmsgpack.pack({fenced, shortened, former, unchanged, now})
