-- Takes one step in ending the published keys of invalidated tags; see _published.lua.
-- KEYS[1] is `@unpublish`: tag -> {when it was invalidated, until when its values may be served, or 0}.
-- A key that has been given such a deadline stays listed, by minus that time, for an invalidation that allows less.
-- Keys: @publishers
-- Arguments: tags (without them, any).
-- Result: whether there may be more.
local MOST = 500
local caches = {}
for _, name in ipairs(call('ZRANGEBYSCORE', SHARD .. '@publishers', now, '+inf')) do
  if string.byte(name) ~= 1 then caches[#caches + 1] = name end
end
local tags = a.tags or {}
if not a.tags then
  for tag in pairs(pairs_of(call('HSCAN', KEYS[1], 0, 'COUNT', MOST)[2])) do tags[#tags + 1] = tag end
end

local found, swept, lists, more = {}, {}, 0, false

-- Returns whether these are all.
local function find(cache, tag, at, deadline)
  local PUBLISHED = SHARD .. cache .. ':published'
  local list = PUBLISHED .. ':' .. tag
  local may_list, may_name = would_like(list), need_always(PUBLISHED)
  if not (may_list and may_name) then return false end
  local whole, limit = true, math.min(deadline, now + (tonumber(call('HGET', PUBLISHED, '\0')) or 0))
  for _, range in ipairs({{'-inf', '(' .. exact(-deadline)}, {0, exact(at)}}) do
    local listed = call('ZRANGEBYSCORE', list, range[1], range[2], 'WITHSCORES', 'LIMIT', 0, MOST - #found)
    for i = 1, #listed, 2 do
      local text, score, ready = listed[i], tonumber(listed[i + 1]), true
      local record = call('HGET', PUBLISHED, text)
      record = record and cmsgpack.unpack(record)
      -- It may have been published again since, and no longer have this tag.
      if record and (score > 0 and record[1] > score or score < 0 and not record[2]) then record = false end
      for _, named in ipairs(record and record[3] or {}) do ready = (named[3] <= now or would_like(named[1])) and ready end
      found[#found + 1] = {ready = ready, list = list, text = text, record = record, records = PUBLISHED, deadline = limit}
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
local function sweep(key)
  for _, named in ipairs(key.record and key.record[3] or {}) do
    if named[3] > now then end_by(named[1], key.deadline) end
  end
  if key.record and key.deadline > now then
    call('HSET', key.records, key.text, cmsgpack.pack({key.record[1], true, key.record[3]}))
    call('ZADD', key.list, exact(-key.deadline), key.text)
  else
    call('ZREM', key.list, key.text)
    if key.record then call('HDEL', key.records, key.text) end
  end
end
for _, key in ipairs(found) do
  if key.ready then sweep(key) end
end
if #swept > 0 then call('HDEL', KEYS[1], unpack(swept)) end
return cmsgpack.pack(more or (not a.tags and call('EXISTS', KEYS[1]) == 1))
