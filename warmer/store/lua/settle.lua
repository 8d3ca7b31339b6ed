-- Gives claimed keys their next due times. A key that was made due again meanwhile is left alone.
-- Uses: _cache.lua _indexes.lua
-- Keys: {queue}
-- Arguments: revision; queue; mark (of the claim); texts; times (as text; '' removes the key).
-- Result: true.
local index = own_index()
if not index then return cmsgpack.pack(true) end
local QUEUE, texts, times = index.prefix .. a.queue, a.texts, a.times
if not need_always(QUEUE) then return lacking end
even_when_full()
local claimed, moves, done, n = {}, {}, {}, 0
-- Redis is slow to print a score, so for a whole batch it is cheaper to list the claim.
if call('ZCOUNT', QUEUE, a.mark, a.mark) <= 2 * #texts then
  local members = call('ZRANGEBYSCORE', QUEUE, a.mark, a.mark)
  for i = 1, #members do claimed[members[i]] = true end
else
  for i, score in ipairs(call('ZMSCORE', QUEUE, unpack(texts))) do claimed[texts[i]] = tonumber(score) == a.mark end
end
for i = 1, #texts do
  if claimed[texts[i]] then
    if times[i] == '' then done[#done + 1] = texts[i] else moves[n + 1], moves[n + 2], n = times[i], texts[i], n + 2 end
  end
end
if #moves > 0 then call('ZADD', QUEUE, unpack(moves)) end
if #done > 0 then call('ZREM', QUEUE, unpack(done)) end
return cmsgpack.pack(true)
