-- The latest invalidations, for loads that read before their lease could fence them: through an older transaction,
-- or from another cache. Members are `<cache>:<key>`, `<cache>` for a clear, and `@<tag>`, after `~` if they had
-- `within`; scores are times. The marker's score is minus the time since when the set is complete, so that an
-- eviction cannot hide an invalidation. A minute's are kept, and older ones while they are few.
local INVALIDATED, GENTLY, MEMORY = SHARD .. '@invalidated', '~', 60

local function tidy_invalidated()
  local FEW_INVALIDATED, MOST_INVALIDATED = 10000, 100000
  data_since()
  call('ZADD', INVALIDATED, 'NX', '-' .. NOW, '\0')
  local size = call('ZCARD', INVALIDATED) - 1
  if size <= FEW_INVALIDATED then return end
  local past = math.min(call('ZCOUNT', INVALIDATED, '(0', now - MEMORY), size - FEW_INVALIDATED)
  local old = math.min(math.max(past, size - MOST_INVALIDATED), 2000)
  if old > 0 then
    call('ZADD', INVALIDATED, 'LT', exact(-call('ZRANGE', INVALIDATED, old, old, 'WITHSCORES')[2]), '\0')
    call('ZREMRANGEBYRANK', INVALIDATED, 1, old)
  end
end

local function log_member(tag) return string.byte(tag) == 1 and string.sub(tag, 2) or '@' .. tag end

-- The tags are as in _generations.lua.
local function remember_invalidated(tags, mark)
  local members, at, prefix = {}, NOW, mark and mark.deadline and GENTLY or ''
  for i, tag in ipairs(tags) do members[2 * i - 1], members[2 * i] = at, prefix .. log_member(tag) end
  call('ZADD', INVALIDATED, unpack(members))
  tidy_invalidated()
end

local function invalidations_complete_since()
  tidy_invalidated()
  return -call('ZSCORE', INVALIDATED, '\0')
end

-- When each tag was last invalidated, or 0.
local function invalidated_at(tags, prefix)
  local members = {}
  for i, tag in ipairs(tags) do members[i] = (prefix or '') .. log_member(tag) end
  local times = call('ZMSCORE', INVALIDATED, unpack(members))
  for i = 1, #tags do times[i] = tonumber(times[i]) or 0 end
  return times
end

-- Whether any of these may have been invalidated at or after `since`.
local function invalidated_since(since, tags, prefix)
  return since < math.max(invalidations_complete_since(), now - MEMORY) or math.max(unpack(invalidated_at(tags, prefix))) >= since
end

