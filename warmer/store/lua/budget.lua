-- One process's exchange with an origin's fleet-wide budget and breaker.
-- KEYS[1] holds the state; `KEYS[1]:calls` counts calls by ten seconds, for the last hour;
-- `KEYS[1]:active` has the time of each cache's last call.
-- Keys: :calls :active
-- Arguments: me; rate, burst, concurrency, timeout; failures, failure_rate, recovery, probes, window;
--   background_slots, cache_slots (see policy/budget.py);
--   holding ({the slots that I still use by cache, those of background work}); results (of my finished calls: 'ok', 'failed', 'outage',
--   'neutral', 'unused');
--   error; open_until and throttled_until (as I know them); closed_at (when all breakers were last closed by hand);
--   lanes (each {priority from 0, cache, calls wanted, seconds since it was served, whether it is known to share the origin});
--   breakers (of caches: name -> {open_until, error, outage} for those that I know open, with 0 to close one);
--   active (the caches whose calls these were); spare_tokens (wanted by my only lane, to use its slots again).
-- Result: {granted for each lane, seconds until it is worth asking again, open_until,
--   throttled_until, failures in a row, breakers, spare tokens, whether another process is waiting}.
local NESTED, READER, EVENT, ROUTINE = 1, 2, 3, 4
even_when_full()
local packed = call('GET', KEYS[1])
local s = packed and cmsgpack.unpack(packed) or {
  tokens = 1, at = now, holders = {}, lines = {}, owed = 0, owed_routine = 0,
  open_until = 0, throttled_until = 0, streak = 0, recent = '', probing = 0, passed = 0, probed_at = 0,
}
if now < s.at - 1 then s.lines, s.holders = {}, {} end  -- the clock was set back; the living say so again
s.tokens, s.at = math.min(a.burst, s.tokens + math.max(0, now - s.at) * a.rate), now

local function open(till) s.open_until, s.recent, s.probing, s.passed = till, '', 0, 0 end

-- The rules of policy/breaker.py.
local function record(ok)
  if now < s.open_until then return end
  s.streak = ok and 0 or s.streak + 1
  if s.open_until > 0 then
    s.passed = s.passed + 1
    if not ok then open(now + a.recovery) elseif s.passed >= a.probes then s.open_until = 0 end
    return
  end
  s.recent = string.sub(s.recent .. (ok and '.' or 'x'), -a.window)
  local rate = #s.recent == a.window and select(2, string.gsub(s.recent, 'x', '')) / a.window or 0
  if not ok and (s.streak >= a.failures or rate >= a.failure_rate) then open(now + a.recovery) end
end

-- A process that has not heard of a closing yet must not open the breakers again.
if a.closed_at > (s.closed_at or 0) then
  open(0)
  s.closed_at, s.streak, s.outages, s.breakers = a.closed_at, 0, 0, {}
elseif a.closed_at < (s.closed_at or 0) then
  a.open_until, a.breakers = 0, {}
end

if a.open_until > math.max(now, s.open_until) then open(a.open_until) end
s.throttled_until = math.max(s.throttled_until, a.throttled_until)
if a.error then s.error, s.error_at = a.error, now end
local calls = 0
for _, result in ipairs(a.results) do
  s.probing = math.max(0, s.probing - 1)
  if result == 'unused' then s.tokens = math.min(a.burst, s.tokens + 1) else calls = calls + 1 end
  if result == 'ok' then s.outages = 0 elseif result == 'outage' then s.outages = (s.outages or 0) + 1 end
  if result == 'ok' then s.failing_since = nil elseif a.error and result ~= 'unused' then s.failing_since = s.failing_since or now end
  if result == 'ok' or result == 'failed' then record(result == 'ok') end
end

-- Processes decide on a cache's breaker by policy/cache_breaker.py, and only tell each other here.
s.breakers = s.breakers or {}
for name, told in pairs(a.breakers) do
  local known = s.breakers[name] and s.breakers[name][1] or 0
  if told[1] > known then s.breakers[name] = told elseif told[1] == 0 and known <= now then s.breakers[name] = nil end
end
for name, known in pairs(s.breakers) do
  if now > known[1] + 600 then s.breakers[name] = nil end  -- nobody calls it any more
end
for _, name in ipairs(a.active) do
  local ACTIVE = KEYS[1] .. ':active'
  if call('HSET', ACTIVE, name, now) == 1 then call('EXPIRE', ACTIVE, 86400) end
end

local mine, holding, by_cache, background = a.holding, 0, {}, 0
for _, slots in pairs(mine[1]) do holding = holding + slots end
local free, held_before = a.concurrency - holding, holding
for holder, held in pairs(s.holders) do
  if holder == a.me or held[2] < now then s.holders[holder] = nil else free = free - held[1] end
end
s.holdings = s.holdings or {}
s.holdings[a.me] = mine
for holder, held in pairs(s.holdings) do
  if holder == a.me or s.holders[holder] then
    for cache, slots in pairs(held[1]) do by_cache[cache] = (by_cache[cache] or 0) + slots end
    background = background + held[2]
  else
    s.holdings[holder] = nil
  end
end
if s.open_until > 0 then
  if now > s.probed_at + a.timeout + 1 then s.probing = 0 end
  free = math.min(free, a.probes - s.probing)
end
local blocked = now < math.max(s.open_until, s.throttled_until)

-- A cache at its limit keeps its next slot for the process whose readers have waited longest: {who, till, since}.
s.next_slot = s.next_slot or {}
for cache, kept in pairs(s.next_slot) do
  if kept[2] < now then s.next_slot[cache] = nil end
end
-- The asker may not know of the other caches, as of another app's functions.
local function is_shared(lane)
  for _, name in ipairs(lane[5] and {} or call('HKEYS', KEYS[1] .. ':active')) do
    lane[5] = lane[5] or string.match(name, '^%S*') ~= lane[2]
  end
  return lane[5] and lane[2] ~= ''
end
local function at_limit(p, lane)
  -- A cache's own readers must not keep background work from its fifth.
  if p == NESTED or (p > READER and background < math.max(1, math.floor(a.cache_slots / 4))) then return false end
  local kept = s.next_slot[lane[2]]
  local held = by_cache[lane[2]] or 0
  -- The last slot of background work is for a cache that has none.
  local takes_last = p > READER and held > 0 and background + 1 >= a.background_slots
  return (takes_last or held + (kept and (kept[1] ~= a.me or p > READER) and 1 or 0) >= a.cache_slots) and is_shared(lane)
end

-- The lane whose turn it is within a priority. One that is at its cache's limit does not count as waiting.
local given = {}
for i = 1, #a.lanes do given[i] = 0 end
local function turn(p)
  local best
  for i, lane in ipairs(a.lanes) do
    if lane[1] + 1 == p and lane[3] > given[i] and not at_limit(p, lane) and (not best or given[i] < given[best]) then best = i end
  end
  return best
end

-- Each priority has a line: until when anyone is known to wait in it, and who has waited longest.
local granted, lines = {0, 0, 0, 0}, {}
for p = READER, ROUTINE do
  local line = s.lines[tostring(p)]
  lines[p] = line and line.till > now and line or nil
end
local function waits(p) return turn(p) or (lines[p] and (lines[p].first ~= a.me or lines[p].crowd)) end
local function starved(p)
  local line = lines[p]
  return line and line.first and line.first ~= a.me and line.first_till > now and now - line.since > 0.1
end

-- Four calls of higher priority earn the waiting lower work one, which is then held back for it.
local function room(p)
  local spare = math.min(math.floor(s.tokens), p == NESTED and math.huge or free)
  -- Nested calls take turns with readers, or the pages of one long list would take every token.
  if p == NESTED then return spare - (s.nested_last and free > 0 and waits(READER) and 1 or 0) end
  if not (waits(EVENT) or waits(ROUTINE)) or background >= a.background_slots then s.owed = 0 end
  if not waits(ROUTINE) then s.owed_routine = 0 end
  if p == READER then
    spare = spare - math.floor(s.owed)
  else
    spare = math.min(spare, a.background_slots - background)
    if waits(READER) then spare = math.min(spare, math.floor(s.owed)) end
    if p == EVENT then
      spare = spare - math.floor(s.owed_routine)
    elseif waits(EVENT) then
      spare = math.min(spare, math.floor(s.owed_routine))
    end
  end
  return spare - (starved(p) and 1 or 0)
end

local progress = not blocked
while progress do
  progress = false
  for p = NESTED, ROUTINE do
    local i = turn(p)
    if i and room(p) >= 1 then
      local cache = a.lanes[i][2]
      given[i], granted[p], s.tokens, progress = given[i] + 1, granted[p] + 1, s.tokens - 1, true
      s.nested_last = p == NESTED
      if p ~= NESTED then
        free, holding = free - 1, holding + 1
        by_cache[cache], mine[1][cache] = (by_cache[cache] or 0) + 1, (mine[1][cache] or 0) + 1
      end
      if p > READER then background, mine[2] = background + 1, mine[2] + 1 end
      if p == READER then s.owed = s.owed + 0.25 elseif p > READER then s.owed = math.max(0, s.owed - 1) end
      if p == EVENT then s.owed_routine = s.owed_routine + 0.25 end
      if p == ROUTINE then s.owed_routine = math.max(0, s.owed_routine - 1) end
      if s.open_until > 0 then s.probing, s.probed_at = s.probing + 1, now end
      break
    end
  end
end

-- Not while other work or other readers wait. Background work of one priority shares what there is.
local spare_tokens = 0
if a.spare_tokens > 0 and not blocked and s.open_until == 0 then
  local own, share = a.lanes[1][1] + 1, 1
  for p = READER, ROUTINE do
    local others = lines[p] and (p ~= own or lines[p].first ~= a.me or lines[p].crowd)
    if others then share = (p == own and p ~= READER) and share / 2 or 0 end
  end
  spare_tokens = math.min(a.spare_tokens, math.floor(s.tokens * share))
  s.tokens = s.tokens - spare_tokens
end

-- Until when some process is short of what it asked for, who was last, and until when any other is.
local short = s.short or {0, '', 0}
local contested = (short[2] == a.me and short[3] or short[1]) > now
for i, lane in ipairs(a.lanes) do
  if lane[3] > given[i] then s.short = {now + 1, a.me, short[2] == a.me and short[3] or short[1]} end
end

for i, lane in ipairs(a.lanes) do
  local kept, since = s.next_slot[lane[2]], given[i] > 0 and now or now - lane[4]
  if lane[1] + 1 == READER and (not kept or kept[1] == a.me or since < kept[3]) then
    s.next_slot[lane[2]] = lane[3] > given[i] and at_limit(READER, lane) and {a.me, now + 0.15, since} or nil
  end
end

-- The longer a process has waited, the less often it asks: hundreds may be asking.
local longest, least, waited = 0, math.huge, {}
for _, lane in ipairs(a.lanes) do least = math.min(least, lane[4]) end
for p = NESTED, ROUTINE do
  waited[p] = turn(p) and a.lanes[turn(p)][4]
  longest = math.max(longest, waited[p] or 0)
end
if longest == 0 and #a.lanes > 0 then longest = least end
local patience = math.min(math.max(longest / 10, 0.005), 0.05)
local wait = s.tokens < 1 and math.min((1 - s.tokens) / a.rate, 0.25) or patience
wait = math.max(wait, longest > 0.1 and holding == held_before and patience / 2 or 0.002)
for p = READER, ROUTINE do
  local line = lines[p]
  local unmet = not blocked and waited[p]
  local served = line and line.first == a.me and (granted[p] > 0 or not unmet)
  if served then
    if line.crowd then line.first = nil else line = nil end
  end
  if unmet then
    local till = now + wait + 0.1
    line = line or {till = 0}
    -- The head of the line is whoever has waited longest, not whoever happens to ask first.
    local since = granted[p] > 0 and now or now - waited[p]
    local ahead = not line.first or line.first_till < now or (line.first ~= a.me and since < line.since)
    if ahead and not (served and line.crowd) then
      line.first, line.since, line.crowd = a.me, since, line.till > now
    end
    if line.first == a.me then line.first_till = till else line.crowd = true end
    line.till = math.max(line.till, till)
  end
  s.lines[tostring(p)] = line
end

if holding > 0 then s.holders[a.me] = {holding, now + 5} else s.holdings[a.me] = nil end
call('SET', KEYS[1], cmsgpack.pack(s), 'EX', 86400)
if calls > 0 then
  local CALLS, period = KEYS[1] .. ':calls', math.floor(now / 10)
  if call('HINCRBY', CALLS, period, calls) == calls then
    for _, old in ipairs(call('HKEYS', CALLS)) do
      if tonumber(old) < period - 360 then call('HDEL', CALLS, old) end
    end
    call('EXPIRE', CALLS, 3700)
  end
end
return cmsgpack.pack({given, wait, s.open_until, s.throttled_until, s.streak, s.breakers, spare_tokens, contested})
