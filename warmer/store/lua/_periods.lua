-- Counts by period. A hash has a field for each of the latest periods, and each new one takes the place of the oldest.
-- Keys: ledger:minutes ledger:hours
local function add_to_period(name, length, periods, amounts)
  local key, start = CACHE .. 'ledger:' .. name, math.floor(now / length) * length
  local field = start / length % periods
  local packed = call('HGET', key, field)
  local counts = packed and cmsgpack.unpack(packed)
  if not counts or counts.start ~= start then counts = {start = start, since = now} end
  for count, amount in pairs(amounts) do
    counts[count] = (count == 'slowest' or count == 'weight') and math.max(counts[count] or 0, amount) or (counts[count] or 0) + amount
  end
  counts.ttl = c.ttl
  call('HSET', key, field, cmsgpack.pack(counts))
  call('EXPIRE', key, length * periods)
end

local function add_to_day(amounts) add_to_period('hours', 3600, 24, amounts) end
local function add_to_hour(amounts) add_to_period('minutes', 60, 60, amounts) end

