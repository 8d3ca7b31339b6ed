-- The last minute's invalidations, for loads that read through a transaction older than their lease.
-- Members are `<cache>:<key>`, `<cache>` for a clear, and `@<tag>`; scores are times. The marker's score is
-- minus the time since when the set is complete, so that an eviction cannot hide an invalidation.
local INVALIDATED, MEMORY, MOST_INVALIDATED = SHARD .. '@invalidated', 60, 100000

local function tidy_invalidated()
  data_since()
  call('ZADD', INVALIDATED, 'NX', exact(-now), '\0')
  local old = math.max(call('ZCOUNT', INVALIDATED, '(0', now - MEMORY), call('ZCARD', INVALIDATED) - 1 - MOST_INVALIDATED)
  if old > 0 then call('ZREMRANGEBYRANK', INVALIDATED, 1, math.min(old, 2000)) end
end

local function remember_invalidated(prefix, names)
  local members, at = {}, exact(now)
  for i, name in ipairs(names) do members[2 * i - 1], members[2 * i] = at, prefix .. name end
  call('ZADD', INVALIDATED, unpack(members))
  tidy_invalidated()
end

-- Shows the sender that this took effect; see receipts.py. With an expiry, receipts would be evicted.
local function give_receipt()
  call('SETBIT', SHARD .. a.receipt[1], a.receipt[2], 1)
  call('ZADD', SHARD .. '@sent', now, a.receipt[1])
  for _, old in ipairs(call('ZRANGEBYSCORE', SHARD .. '@sent', 0, now - 600, 'LIMIT', 0, 10)) do
    call('DEL', SHARD .. old)
    call('ZREM', SHARD .. '@sent', old)
  end
end

-- Whether any of these may have been invalidated at or after `since`.
local function invalidated_since(since, names)
  tidy_invalidated()
  local first = call('ZRANGE', INVALIDATED, 0, 1, 'WITHSCORES')
  local complete = call('ZCARD', INVALIDATED) > MOST_INVALIDATED and tonumber(first[4]) or -tonumber(first[2])
  if since < math.max(complete, now - MEMORY) then return true end
  for _, at in ipairs(call('ZMSCORE', INVALIDATED, unpack(names))) do
    if at and tonumber(at) >= since then return true end
  end
  return false
end

