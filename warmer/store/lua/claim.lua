-- Claims due keys by moving their due times a few seconds ahead. If the worker dies, they fall due again.
-- A claim is not a lease: a reader that needs one of these keys does not wait behind it.
-- Uses: _cache.lua _indexes.lua _fenced.lua
-- Keys: {queue}
-- Arguments: revision; queue; limit; horizon (the latest due time to take); mark (the new due time).
-- Result: {texts, the due times that they had, as text}.
local index = own_index()
if not index then return cmsgpack.pack({{}, {}}) end
local QUEUE, LEASES, mark = index.prefix .. a.queue, CACHE .. 'leases', exact(a.mark)
if not need_always(QUEUE) then return lacking end
local texts, times, moves, start, size, n = {}, {}, {}, 0, a.limit, 0
local leased = call('HLEN', LEASES) > 1
repeat
  local found = call('ZRANGEBYSCORE', QUEUE, '-inf', a.horizon, 'WITHSCORES', 'LIMIT', start, size)
  local listed, count = {}, #found / 2
  for i = 1, count do listed[i] = found[2 * i - 1] end
  local holders = leased and count > 0 and call('HMGET', LEASES, unpack(listed)) or {}
  local all_due = count == 0 or tonumber(found[2 * count]) <= now
  for i = 1, count do
    local due = all_due and now or tonumber(found[2 * i])
    -- A key that is being loaded waits too, rather than spend budget on finding that out.
    local busy = lease_lives(holders[i]) or (fencing ~= false and is_crowded(listed[i]))
    if n < a.limit and (due <= now or not is_pinned(due)) and not busy then
      n = n + 1
      texts[n], times[n], moves[2 * n - 1], moves[2 * n] = listed[i], found[2 * i], mark, listed[i]
    end
  end
  local more = count == size
  start, size = start + size, 250
until not more or n == a.limit or start > a.limit + 2000
if lacking then return lacking end
if n > 0 then call('ZADD', QUEUE, unpack(moves)) end
return cmsgpack.pack({texts, times})
