-- Keeps a page of keys for one reason, and makes due those that have no valid value.
-- Uses: _cache.lua _entry.lua
-- Arguments: texts; slots (each key's next); tags; routine; began (the start of this round); half_life; never;
--   source, round, expires and cuts, unless this is only an audit; queues ({name, due time, perhaps an expiry}) of an event.
-- Result: true.
local texts, DUE = a.texts, CACHE .. 'due'
if a.source then
  -- Two rounds may overlap. The older must not mark keys as older than the other is about to sweep.
  local round = math.max(a.round, tonumber(call('HGET', CACHE .. 'in:' .. a.source, MARKER)) or 0)
  local members, mark = {MARKER, exact(round)}, round_mark(round)
  for i, text in ipairs(texts) do members[2 * i + 1], members[2 * i + 2] = text, mark end
  call('HSET', CACHE .. 'in:' .. a.source, unpack(members))
  call('HSET', CACHE .. 'sources', a.source, cmsgpack.pack({a.expires, a.cuts}))
end

local names = prefixed(CACHE .. 'v:', texts)
local raws = call('MGET', unpack(names))
local scores = call('ZMSCORE', DUE, unpack(texts))
local heats = call('ZMSCORE', CACHE .. 'hot', unpack(texts))
local holders = call('HMGET', CACHE .. 'leases', unpack(texts))
local due, staging = {}, stages()

for i, text in ipairs(texts) do
  local slots, score = parse(raws[i]), tonumber(scores[i])
  local stamp = stamp_of(a.tags and a.tags[i])
  local slot = pick(slots, stamp)
  local at
  if lease_lives(holders[i]) and sub(holders[i], 9) == c.definition .. stamp then
    at = (not score or score >= a.never) and a.slots[i] or nil  -- it is being loaded now
  elseif a.source and score and score > now and score < now + 80 and is_pinned(score) then
    at = nil  -- it is claimed, or backing off
  elseif not slot and #a.queues > 0 then
    at = not score and a.slots[i] or nil  -- the event's own queue loads it, not the routine's fifth of the budget
  elseif not slot or (has(slot, HARD) and not fresh(slot)) or not uploaded(text, slot) then
    at = due_by_heat(heats[i], a.began, a.half_life)
    if score and score < at then at = nil end
  elseif not a.routine then
    at = not score and a.slots[i] or nil
  elseif not score or score > slot.loaded_at + c.ttl then
    at = math.max(a.began, math.min(a.slots[i], slot.expires_at - slot.margin))
    if score and score < at then at = nil end
  end
  if at and (score or a.source) then due[#due + 1], due[#due + 2] = at, text end

  if a.source then
    local shortened = false
    for _, instant in ipairs(a.cuts) do
      for _, each in ipairs(slots) do shortened = cut(each, instant) or shortened end
    end
    if shortened then call('SET', names[i], serialise(slots), 'KEEPTTL') end
  else
    for queue, instant in pairs(staging) do
      if not pick(slots, stamp, instant) then call('ZADD', CACHE .. queue, 'XX', now, text) end
    end
  end
end
if #due > 0 then call('ZADD', DUE, unpack(due)) end

for _, queue in ipairs(a.queues) do
  local members = {}
  for i, text in ipairs(texts) do members[2 * i - 1], members[2 * i] = queue[2], text end
  call('ZADD', CACHE .. queue[1], unpack(members))
  if queue[3] then call('PEXPIREAT', CACHE .. queue[1], ms(queue[3])) end
end
if a.source and #a.cuts > 0 then announce('changed', texts) end
return cmsgpack.pack(true)
