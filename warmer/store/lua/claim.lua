-- Claims due keys by moving their due times a few seconds ahead. If the worker dies, they fall due again.
-- A claim is not a lease: a reader that needs one of these keys does not wait behind it.
-- Uses: _cache.lua
-- Arguments: queue; limit; horizon (the latest due time to take); mark (the new due time).
-- Result: {texts, the due times that they had}.
local QUEUE, LEASES, mark = CACHE .. a.queue, CACHE .. 'leases', exact(a.mark)
local texts, times, moves, start, size = {}, {}, {}, 0, a.limit
local leased = call('EXISTS', LEASES) == 1
repeat
  local found = call('ZRANGEBYSCORE', QUEUE, '-inf', a.horizon, 'WITHSCORES', 'LIMIT', start, size)
  local listed = {}
  for i = 1, #found / 2 do listed[i] = found[2 * i - 1] end
  local holders = leased and #listed > 0 and call('HMGET', LEASES, unpack(listed)) or {}
  for i, text in ipairs(listed) do
    local due, n = tonumber(found[2 * i]), #texts + 1
    -- Claims and back-offs are whole multiples of 1/1024 s, and must run their time.
    -- A key that is being loaded waits too, rather than spend budget on finding that out.
    if n <= a.limit and (due <= now or due * 1024 % 1 ~= 0) and not lease_lives(holders[i]) then
      texts[n], times[n] = text, due
      moves[2 * n - 1], moves[2 * n] = mark, text
    end
  end
  local more = #listed == size
  start, size = start + size, 250
until not more or #texts == a.limit or start > a.limit + 2000
if #moves > 0 then call('ZADD', QUEUE, unpack(moves)) end
return cmsgpack.pack({texts, times})
