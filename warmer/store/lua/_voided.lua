-- The tags that were invalidated lately, by time, so that workers need look only at the keys that have them.
-- An invalidation that the log does not show (it was trimmed or evicted, or is 0.1.0's) counts as one of all tags.
-- Keys: @voided @voided:tags
local VOIDED, VOIDED_TAGS, ANY_TAG = SHARD .. '@voided', SHARD .. '@voided:tags', '\0'

-- {when all tags were last invalidated, when any was}.
local function tags_voided_at()
  local any = tonumber(call('GET', VOIDED)) or 0
  local logged = tonumber(call('ZRANGE', VOIDED_TAGS, -1, -1, 'WITHSCORES')[2]) or 0
  return {any > logged and any or tonumber(call('ZSCORE', VOIDED_TAGS, ANY_TAG)) or 0, math.max(any, logged)}
end

local function log_voided(tags)
  local LOGGED_FOR, MOST_LOGGED = 600, 100000
  local all, members = tags_voided_at()[1], {}
  local old = math.max(call('ZCOUNT', VOIDED_TAGS, '-inf', now - LOGGED_FOR), call('ZCARD', VOIDED_TAGS) - MOST_LOGGED)
  if old > 0 then
    local last = math.min(old, 2000) - 1
    all = math.max(all, tonumber(call('ZRANGE', VOIDED_TAGS, last, last, 'WITHSCORES')[2]))
    call('ZREMRANGEBYRANK', VOIDED_TAGS, 0, last)
  end
  for i, tag in ipairs(tags) do members[2 * i - 1], members[2 * i] = NOW, tag end
  call('ZADD', VOIDED_TAGS, exact(all), ANY_TAG, unpack(members))
  call('EXPIRE', VOIDED_TAGS, LOGGED_FOR)
  call('SET', VOIDED, NOW)
end

