-- One page of the most read keys.
-- Uses: _cache.lua
-- Keys: hot seen
-- Arguments: start; size; idle (seconds without a read after which a key is left out).
-- Result: {whether more follow, texts, scores}.
local found = call('ZREVRANGE', CACHE .. 'hot', a.start, a.start + a.size - 1, 'WITHSCORES')
local texts, scores = {}, {}
for i = 1, #found, 2 do
  if (tonumber(call('ZSCORE', CACHE .. 'seen', found[i])) or 0) > now - a.idle then
    texts[#texts + 1], scores[#scores + 1] = found[i], tonumber(found[i + 1])
  end
end
return cmsgpack.pack({#found == 2 * a.size, texts, scores})
