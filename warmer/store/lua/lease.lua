-- Takes the right to load keys, or only looks.
-- Uses: _cache.lua _entry.lua _fenced.lua
-- Keys: lease:{token} failing
-- The caller adds the keys' entries, unless it is a routine reload.
-- Arguments: texts; loaded_after (for each key: a value loaded later than this will do); tags; as_of, to stage;
--   token and lease (ms), to take; life (seconds, of tag generations); want_old, to get back the present strings;
--   in_turn, for a routine reload; insist (see outcomes.py); asked_at (for each key, when its read began);
--   rest (seconds, see policy/grace.py); unread (the caller has not read the keys, and takes only those that have no string).
-- Result: {now, stamps, exceptions, old, data since}. `stamps` has one stamp, or one a key if there are tags.
--   An exception is {index, 'found', string}, {index, 'late', string, its stamp}, {index, 'busy'}, {index, 'unread'},
--   {index, 'joined', token} or {index, 'failed', record, kind}; other keys are free, and with a token now leased.
local texts, LEASES = a.texts, CACHE .. 'leases'
if a.token then call('SET', CACHE .. 'lease:' .. a.token, 1, 'PX', a.lease) end
local began = a.token and data_since()

-- A routine reload is needless only if somebody has stored a value out of turn since it fell due.
local in_turn = a.in_turn and not a.want_old and not a.rest
  and math.min(unpack(a.loaded_after)) > (tonumber(call('HGET', KEYS[1], 'out_of_turn')) or math.huge)
local failing = not a.insist and call('EXISTS', CACHE .. 'failing') == 1
if failing then need_each(FAILURE, texts) end
if a.in_turn and not in_turn then need_each(CACHE .. 'v:', texts) end
if lacking then return lacking end
local raws = in_turn and {} or call('MGET', unpack(prefixed(CACHE .. 'v:', texts)))
local holders = call('HMGET', LEASES, unpack(texts))
local failures = failing and call('MGET', unpack(prefixed(FAILURE, texts))) or {}

-- An empty one says that somebody is waiting for a load that is under way.
local function late_value(i)
  if not need_of(CACHE .. 'late:', texts[i]) then return end
  local key = CACHE .. 'late:' .. texts[i]
  local raw = call('GET', key)
  if (not raw or raw == '') and (holders[i] or #fenced_loads(texts[i]) > 0) then redis.pcall('SET', key, '', 'PX', LATE_FOR) end
  local slot = parse(raw)[1]
  return slot and slot.definition == c.definition and slot.loaded_at >= a.asked_at[i] and uploaded(texts[i], slot) and raw
end

-- Another definition's failure, as of a broken query in a deploy, says nothing of this one.
local function shared_failure(i)
  local text = texts[i]
  if cmsgpack.unpack(failures[i])[1] <= now then return end
  local kind_known, definition_known = need_of(CACHE .. 'fk:', text), need_of(CACHE .. 'fd:', text)
  if not (kind_known and definition_known) then return end
  return (call('GET', CACHE .. 'fd:' .. text) or c.definition) == c.definition and (call('GET', CACHE .. 'fk:' .. text) or 'outage')
end

local function crowded(text, outdated)
  if a.insist == 'join' or a.insist == 'take' then return false end
  return is_crowded(text, lease_lives(outdated) and 1 or 0)
end

-- An outdated value will do while it rests, and for a read that has been waiting for its load.
local function will_do(slot, loaded_after)
  if not has(slot, OUTDATED) then return slot.loaded_at > loaded_after and fresh(slot) end
  if a.rest and now < math.min(slot.loaded_at + a.rest, slot.expires_at + slot.margin / 2) then return true end
  return a.asked_at and slot.loaded_at > loaded_after and now < slot.expires_at + slot.margin
end

local stamps, exceptions, taken, replaced, n = {}, {}, {}, {}, 0
local tags, loaded_after, token, read = a.tags, a.loaded_after, a.token, struct.unpack
local me
if not tags then stamps[1] = stamp_of(nil, token) end
for i = 1, #texts do
  if tags then stamps[i] = stamp_of(tags[i], token, a.life) end
  local raw, holder, found, outdated = raws[i], holders[i], false, false
  if token and (tags or not me) then me = token .. c.definition .. stamps[i] end
  -- A load under a generation that has since been dropped will be fenced, so nobody need wait for it.
  if holder and definition_of(holder) == c.definition and stamp_held(holder) ~= (stamps[i] or stamps[1])
    and not was_invalidated_within(tags and tags[i]) then
    holder, outdated = false, holder
  end
  if raw and (a.rest or not single(raw) or read('>d', raw, 17) > loaded_after[i]) then
    local slot = pick(parse(raw), stamps[i] or stamps[1], a.as_of)
    found = slot and will_do(slot, loaded_after[i]) and uploaded(texts[i], slot)
  end
  local failure = failures[i] and shared_failure(i)
  local late = a.asked_at and not found and late_value(i)
  -- After an answer each waiter asks for itself, and does not wait for the next to have asked.
  if raw and a.unread then
    exceptions[#exceptions + 1] = {i, 'unread'}
  elseif found then
    exceptions[#exceptions + 1] = {i, 'found', raw}
  elseif late then
    exceptions[#exceptions + 1] = {i, 'late', late, sub(late, 8, 15)}
  elseif holder and a.insist ~= 'take' and failure ~= 'answer' and token_of(holder) ~= token and lease_lives(holder) then
    exceptions[#exceptions + 1] = a.insist == 'join' and {i, 'joined', token_of(holder)} or {i, 'busy'}
  elseif failure then
    exceptions[#exceptions + 1] = {i, 'failed', failures[i], failure}
  elseif (outdated or fencing ~= false) and crowded(texts[i], outdated) then
    exceptions[#exceptions + 1] = {i, 'busy'}
  elseif token then
    if outdated or fencing then replaced[texts[i]] = {fenced_loads(texts[i]), lease_lives(outdated) and outdated} end
    taken[n + 1], taken[n + 2], n = texts[i], me, n + 2
  end
end

if lacking then return lacking end

for text, loads in pairs(replaced) do
  set_fenced(text, loads[1])
  note_fenced(text, loads[2])
end
-- One long value makes Redis keep a real hash table. Its compact form is a list, quadratic for a batch.
if n > 0 then call('HSET', LEASES, MARKER, string.rep('.', 65), unpack(taken)) end
return cmsgpack.pack({now, stamps, exceptions, a.want_old and raws or {}, c.is_function and began or false})
