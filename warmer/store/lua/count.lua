-- Adds a reader's counts to the hot keys.
-- A score is log2 of the reads, each weighted by 2^(time / half_life), so old reads fade with no rewrite.
-- Keys read only once wait in a set of their own, where a flood of them cannot push out a hot key.
-- Uses: _cache.lua _indexes.lua _heat.lua
-- Keys: seen once
-- Arguments: texts; counts; half_life; size (of the hot set); rewarm (after a flush: reorder what is due).
-- Result: true.
local HOT, SEEN, ONCE = CACHE .. 'hot', CACHE .. 'seen', CACHE .. 'once'
for _, index in ipairs(a.rewarm and indexes() or {}) do
  need_always(index.prefix .. 'due')
  need_always(index.prefix .. 'meta')
end
if lacking then return lacking end
local scores = call('ZMSCORE', HOT, unpack(a.texts))
local once = call('ZMSCORE', ONCE, unpack(a.texts))
local hot, seen, first, at = {}, {}, {}, NOW
for i, text in ipairs(a.texts) do
  local count = a.counts[i] + (once[i] and 1 or 0)
  if scores[i] or count > 1 then
    local score, before = math.log(count) / math.log(2) + heat_now(a.half_life), tonumber(scores[i])
    -- A score far ahead is from another count of half-lives.
    if before and before < score + 64 then score = score + math.log(1 + 2 ^ (before - score)) / math.log(2) end
    local n = #hot
    hot[n + 1], hot[n + 2], seen[n + 1], seen[n + 2] = score, text, at, text
  else
    first[#first + 1], first[#first + 2] = at, text
  end
end

if #hot > 0 then
  call('ZADD', HOT, unpack(hot))
  call('ZADD', SEEN, unpack(seen))
  call('SET', HEAT_CLOCK, cmsgpack.pack({now, heat_now(a.half_life)}))
  for _, index in ipairs(a.rewarm and indexes() or {}) do
    for i = 1, #hot, 2 do
      if (tonumber(call('ZSCORE', index.prefix .. 'due', hot[i + 1])) or math.huge) <= now then
        call('ZADD', index.prefix .. 'due', 'LT', due_by_heat(index, hot[i], now, a.half_life), hot[i + 1])
      end
    end
  end
end
if #first > 0 then call('ZADD', ONCE, unpack(first)) end
for i, text in ipairs(a.texts) do
  if once[i] then call('ZREM', ONCE, text) end
end

local extra = math.min(call('ZCARD', HOT) - a.size, 1000)
if extra > 0 then
  local coldest = call('ZRANGE', HOT, 0, extra - 1)
  call('ZREM', HOT, unpack(coldest))
  call('ZREM', SEEN, unpack(coldest))
end
extra = math.min(call('ZCARD', ONCE) - a.size, 1000)
if extra > 0 then call('ZREMRANGEBYRANK', ONCE, 0, extra - 1) end
for _, key in ipairs({HOT, SEEN, ONCE, HEAT_CLOCK}) do call('PEXPIRE', key, ms(a.half_life * 4)) end
return cmsgpack.pack(true)
