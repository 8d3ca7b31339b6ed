-- Takes one step in ending the published keys of invalidated tags; see _published.lua.
-- KEYS[1] is `@unpublish`: tag -> {when it was invalidated, until when its values may be served, or 0}.
-- A key that has been given such a deadline stays listed, by minus that time, for an invalidation that allows less.
-- Keys: @publishers
-- Arguments: tags (without them, any).
-- Result: whether there may be more.
local MOST = 500
local caches = call('ZRANGEBYSCORE', SHARD .. '@publishers', now, '+inf')
local tags = a.tags or {}
if not a.tags then
  for tag in pairs(pairs_of(call('HSCAN', KEYS[1], 0, 'COUNT', MOST)[2])) do tags[#tags + 1] = tag end
end

local found, swept, lists, more = {}, {}, 0, false

-- Returns whether these are all.
local function find(cache, tag, at, deadline)
  local PUBLISHED = SHARD .. cache .. ':published'
  local list, all = PUBLISHED .. ':' .. tag, PUBLISHED .. ':\1' .. cache
  local may_list, may_name, may_date = would_like(list), need_always(PUBLISHED), need_always(all)
  if not (may_list and may_name and may_date) then return false end
  local whole, limit = true, math.min(deadline, now + (tonumber(call('HGET', PUBLISHED, '\0')) or 0))
  for _, range in ipairs({{'-inf', '(' .. exact(-deadline)}, {0, exact(at)}}) do
    local listed = call('ZRANGEBYSCORE', list, range[1], range[2], 'WITHSCORES', 'LIMIT', 0, MOST - #found)
    for i = 1, #listed, 2 do
      -- Published again since, and no longer with this tag.
      local replaced = (tonumber(call('ZSCORE', all, listed[i])) or 0) > (tonumber(listed[i + 1]) > 0 and tonumber(listed[i + 1]) or at)
      local packed = not replaced and call('HGET', PUBLISHED, listed[i])
      local names, ready = packed and cmsgpack.unpack(packed) or {}, true
      for _, name in ipairs(names) do ready = would_like(name) and ready end
      found[#found + 1] = ready and {list, listed[i], names, replaced and 0 or limit, list == all and PUBLISHED} or {}
      whole = whole and ready
    end
  end
  return whole and #found < MOST
end

for i, packed in ipairs(#tags > 0 and call('HMGET', KEYS[1], unpack(tags)) or {}) do
  local done = packed and #found < MOST and lists < MOST
  if done then
    for _, cache in ipairs(caches) do done, lists = find(cache, tags[i], unpack(cmsgpack.unpack(packed))) and done, lists + 1 end
  end
  if done then swept[#swept + 1] = tags[i] elseif packed then more = true end
end
if lacking then return lacking end

even_when_full()
for _, each in ipairs(found) do
  local list, text, names, deadline, PUBLISHED = unpack(each)
  for _, name in ipairs(names or {}) do end_by(name, deadline) end
  if list and deadline > now then call('ZADD', list, exact(-deadline), text) elseif list then call('ZREM', list, text) end
  if PUBLISHED and deadline <= now then call('HDEL', PUBLISHED, text) end
end
if #swept > 0 then call('HDEL', KEYS[1], unpack(swept)) end
return cmsgpack.pack(more or (not a.tags and call('EXISTS', KEYS[1]) == 1))
