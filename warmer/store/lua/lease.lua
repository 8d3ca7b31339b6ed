-- Takes the right to load keys, or only looks.
-- Uses: _cache.lua _entry.lua _fenced.lua
-- Arguments: texts; loaded_after (for each key: a value loaded later than this will do); tags; as_of, to stage;
--   token and lease (ms), to take; life (seconds, of tag generations); want_old, to get back the present strings;
--   in_turn, for a routine reload; insist (see outcomes.py); asked_at (for each key, when its read began);
--   rest (seconds, see policy/grace.py).
-- Result: {now, stamps, exceptions, old, data since}. `stamps` has one stamp, or one a key if there are tags.
--   An exception is {index, 'found', string}, {index, 'late', string, its stamp}, {index, 'busy'},
--   {index, 'joined', token} or {index, 'failed', record, kind}; other keys are free, and with a token now leased.
local texts, LEASES = a.texts, CACHE .. 'leases'
if a.token then call('SET', CACHE .. 'lease:' .. a.token, 1, 'PX', a.lease) end
local began = a.token and data_since()

-- A routine reload is needless only if somebody has stored a value out of turn since it fell due.
local in_turn = a.in_turn and not a.want_old and not a.rest
  and math.min(unpack(a.loaded_after)) > (tonumber(call('HGET', KEYS[1], 'out_of_turn')) or math.huge)
local raws = in_turn and {} or call('MGET', unpack(prefixed(CACHE .. 'v:', texts)))
local holders = call('HMGET', LEASES, unpack(texts))
local failures = {}
if not a.insist and call('EXISTS', CACHE .. 'failing') == 1 then failures = call('MGET', unpack(prefixed(FAILURE, texts))) end

-- An empty one says that somebody is waiting for a load that is under way.
local function late_value(i)
  local key = CACHE .. 'late:' .. texts[i]
  local raw = call('GET', key)
  if (not raw or raw == '') and (holders[i] or #fenced_loads(texts[i]) > 0) then redis.pcall('SET', key, '', 'PX', LATE_FOR) end
  local slot = parse(raw)[1]
  return slot and slot.definition == c.definition and slot.loaded_at >= a.asked_at[i] and uploaded(texts[i], slot) and raw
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

local stamps, exceptions, taken, alive, n = {}, {}, {}, {}, 0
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
  if holder and alive[holder] == nil then alive[holder] = token_of(holder) ~= token and lease_lives(holder) end
  local failure = failures[i] and cmsgpack.unpack(failures[i])[1] > now and (call('GET', CACHE .. 'fk:' .. texts[i]) or 'outage')
  -- Another definition's failure, as of a broken query in a deploy, says nothing of this one.
  if failure and (call('GET', CACHE .. 'fd:' .. texts[i]) or c.definition) ~= c.definition then failure = false end
  local late = a.asked_at and not found and late_value(i)
  -- After an answer each waiter asks for itself, and does not wait for the next to have asked.
  if found then
    exceptions[#exceptions + 1] = {i, 'found', raw}
  elseif late then
    exceptions[#exceptions + 1] = {i, 'late', late, sub(late, 8, 15)}
  elseif holder and alive[holder] and a.insist ~= 'take' and failure ~= 'answer' then
    exceptions[#exceptions + 1] = a.insist == 'join' and {i, 'joined', token_of(holder)} or {i, 'busy'}
  elseif failure then
    exceptions[#exceptions + 1] = {i, 'failed', failures[i], failure}
  elseif (outdated or fencing ~= false) and crowded(texts[i], outdated) then
    exceptions[#exceptions + 1] = {i, 'busy'}
  elseif token then
    if outdated then note_fenced(texts[i], outdated) end
    taken[n + 1], taken[n + 2], n = texts[i], me, n + 2
  end
end

if n > 0 then
  -- A killed process leaves its fields behind; each lease clears away one.
  local other = call('HRANDFIELD', LEASES, 1, 'WITHVALUES')
  if other[1] and other[1] ~= MARKER and not lease_lives(other[2]) then call('HDEL', LEASES, other[1]) end
  -- One long value makes Redis keep a real hash table. Its compact form is a list, quadratic for a batch.
  if not other[1] then call('HSET', LEASES, MARKER, string.rep('.', 65)) end
  call('HSET', LEASES, unpack(taken))
end
return cmsgpack.pack({now, stamps, exceptions, a.want_old and raws or {}, c.is_function and began or false})
