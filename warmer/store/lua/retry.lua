-- Makes due the keys that are backing off after a failure, in every queue of every index.
-- Uses: _cache.lua _indexes.lua
-- Arguments: start (the least due time to look at); size (keys of each queue).
-- Result: {where to go on, or false; how many keys were made due}.
local LONGEST_BACKOFF = 80
if call('EXISTS', CACHE .. 'failing') == 0 then return cmsgpack.pack({false, 0}) end
local start, go_on, count = a.start == '0' and '(' .. exact(now) or a.start, math.huge, 0

local function retry(queue, failures)
  local found = call('ZRANGEBYSCORE', queue, start, now + LONGEST_BACKOFF, 'WITHSCORES', 'LIMIT', 0, a.size)
  for i = 1, #found, 2 do
    local text = found[i]
    if is_pinned(tonumber(found[i + 1])) and call('EXISTS', CACHE .. failures .. text) == 1
      and not lease_lives(call('HGET', CACHE .. 'leases', text)) then
      count = count + call('ZADD', queue, 'LT', 'CH', now, text)
    end
  end
  if #found == 2 * a.size then go_on = math.min(go_on, tonumber(found[#found])) end
end

for _, index in ipairs(indexes()) do
  retry(index.prefix .. 'due', 'f:')
  retry(index.prefix .. 'urgent', 'f:')
  for instant in pairs(stages(index)) do retry(stage_queue(index, instant), 'fs:') end
end
-- A page may end among keys of one time. A whole page of them is a claim, and is passed over.
local from = go_on < math.huge and exact(go_on)
return cmsgpack.pack({from and (from == start and '(' .. from or from), count})
