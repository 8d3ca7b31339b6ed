-- Makes due the keys that are backing off after a failure, in every queue of every index.
-- Uses: _cache.lua _indexes.lua
-- Keys: failing
-- Arguments: start (the least due time to look at); size (keys of each queue).
-- Result: {where to go on, or false; how many keys were made due}.
local LONGEST_BACKOFF = 80
if call('EXISTS', CACHE .. 'failing') == 0 then return cmsgpack.pack({false, 0}) end
local start, go_on, count = a.start == '0' and '(' .. NOW or a.start, math.huge, 0

local resting = {}
local function look_in(queue, failures)
  local found = call('ZRANGEBYSCORE', queue, start, now + LONGEST_BACKOFF, 'WITHSCORES', 'LIMIT', 0, a.size)
  for i = 1, #found, 2 do
    local text, failure = found[i], CACHE .. failures .. found[i]
    if is_pinned(tonumber(found[i + 1])) and would_like(failure) and call('EXISTS', failure) == 1
      and not lease_lives(call('HGET', CACHE .. 'leases', text)) then
      resting[#resting + 1] = {queue, text}
    end
  end
  if #found == 2 * a.size then go_on = math.min(go_on, tonumber(found[#found])) end
end

for _, index in ipairs(indexes()) do need_index(index) end
if lacking then return lacking end
for _, index in ipairs(indexes()) do
  look_in(index.prefix .. 'due', 'f:')
  look_in(index.prefix .. 'urgent', 'f:')
  for instant in pairs(stages(index)) do look_in(stage_queue(index, instant), 'fs:') end
end
if lacking then return lacking end
for _, each in ipairs(resting) do count = count + call('ZADD', each[1], 'LT', 'CH', now, each[2]) end
-- A page may end among keys of one time. A whole page of them is a claim, and is passed over.
local from = go_on < math.huge and exact(go_on)
return cmsgpack.pack({from and (from == start and '(' .. from or from), count})
