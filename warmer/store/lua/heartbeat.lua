-- Says that a process is alive, adds its counters, and tells it what the whole fleet should know.
-- KEYS[1] is `@fleet`; the other keys extend its name.
-- Keys: :reader :worker :beat :runs :counters :counters:{minute} :pauses :tick :upcoming @unpublish
-- Arguments: role; me; epoch (used if there is none); counters; minute (theirs); pauses (as I remember them); leaving; channel.
-- Result: {now, epoch, {role -> processes alive}, pauses, cutovers, the latest tick, whether published keys await a sweep}.
even_when_full()
local FLEET, alive = KEYS[1], {}
for _, role in ipairs({'reader', 'worker', 'beat'}) do
  local key = FLEET .. ':' .. role
  if role == a.role then
    if a.leaving then call('ZREM', key, a.me) else call('ZADD', key, now, a.me) end
  end
  call('ZREMRANGEBYSCORE', key, '-inf', now - 5)
  alive[role] = call('ZCARD', key)
end
call('SET', FLEET, a.epoch, 'NX')

-- For `status` to say since when: a run is {first, last}, and ends with two minutes in which it does not recur.
-- And for it to show the present, reads are also counted by the minute.
local RUNS, RUN_OF = FLEET .. ':runs', {failed = 'failed', calls = 'succeeded', unavailable = 'unserved', default = 'unserved'}
local OF_READS = {['local'] = true, redis = true, origin = true, default = true, unavailable = true, stale = true}
local function recur(name)
  local packed = call('HGET', RUNS, name)
  local run = packed and cmsgpack.unpack(packed)
  call('HSET', RUNS, name, cmsgpack.pack({run and now < run[2] + 120 and run[1] or now, now}))
end
if a.role == 'worker' or a.role == 'beat' then recur('|' .. a.role) end
local MINUTE = FLEET .. ':counters:' .. a.minute
for field, amount in pairs(a.counters) do
  local cache, counter = string.match(field, '^(.*|)(.*)$')
  if RUN_OF[counter] then recur(cache .. RUN_OF[counter]) end
  if OF_READS[counter] and call('HINCRBY', MINUTE, field, amount) == amount then call('EXPIRE', MINUTE, 360) end
end

for field, amount in pairs(a.counters) do call('HINCRBYFLOAT', FLEET .. ':counters', field, amount) end

-- Every process remembers the pauses, so a flush cannot lift one. The latest decision wins.
local PAUSES, pauses = FLEET .. ':pauses', {}
for name, packed in pairs(pairs_of(call('HGETALL', PAUSES))) do pauses[name] = cmsgpack.unpack(packed) end
for name, pause in pairs(a.pauses) do
  if pause[1] == 0 then pause[1] = now end
  if not pauses[name] or pauses[name][1] < pause[1] then
    pauses[name] = pause
    call('HSET', PAUSES, name, cmsgpack.pack(pause))
  end
end

-- A tick reaches replicas and subscribers as changes do, so whoever has it has all that came before.
local tick = tonumber(call('GET', FLEET .. ':tick')) or 0
if math.abs(now - tick) > 0.4 then
  tick = now
  call('SET', FLEET .. ':tick', NOW)
  redis.pcall('PUBLISH', a.channel, cmsgpack.pack(now))
end

call('ZREMRANGEBYSCORE', FLEET .. ':upcoming', '-inf', now)
local upcoming = call('ZRANGE', FLEET .. ':upcoming', 0, 199)
return cmsgpack.pack({now, call('GET', FLEET), alive, pauses, upcoming, tick, call('EXISTS', SHARD .. '@unpublish') == 1})
