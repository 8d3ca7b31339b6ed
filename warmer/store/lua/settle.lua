-- Gives claimed keys their next due times. A key that was made due again meanwhile is left alone.
-- Uses: _cache.lua
-- Arguments: queue; mark (of the claim); texts; times (as text; '' removes the key).
-- Result: true.
even_when_full()
local QUEUE, moves, done = CACHE .. a.queue, {}, {}
for i, score in ipairs(call('ZMSCORE', QUEUE, unpack(a.texts))) do
  if tonumber(score) == a.mark then
    if a.times[i] == '' then
      done[#done + 1] = a.texts[i]
    else
      local n = #moves
      moves[n + 1], moves[n + 2] = a.times[i], a.texts[i]
    end
  end
end
if #moves > 0 then call('ZADD', QUEUE, unpack(moves)) end
if #done > 0 then call('ZREM', QUEUE, unpack(done)) end
return cmsgpack.pack(true)
