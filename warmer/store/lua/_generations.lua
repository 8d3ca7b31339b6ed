-- Ending generations, at once or gently. A tag here is a user's, or one of those in policy/dependencies.py.
-- A mark is {at, deadline, soft}. One without a deadline fences loads, as a plain invalidation does.
-- Keys: @publishers @unpublish
local CACHED, EVERY_TAG = '\1', '\2'
local UNTIL_RELOADED = 1e9  -- seconds, as a deadline that never comes
local MARK = '>ddB'

local function mark_of(grace)
  return grace and {at = now, deadline = grace[2] and now + grace[2], soft = grace[1]}
end

local function pack_mark(mark) return struct.pack(MARK, mark.at, mark.deadline or math.huge, mark.soft and 1 or 0) end

local function unpack_mark(packed)
  local at, deadline, soft = struct.unpack(MARK, packed)
  return {at = at, deadline = deadline < math.huge and deadline or nil, soft = soft == 1}
end

-- As `generation_key` in layout.py.
local function generation_key(tag)
  local cache = string.match(tag, '^\1([^:]+)$')
  return cache and SHARD .. cache .. ':guard' or SHARD .. '@tag:' .. tag
end

local function history_key(tag) return SHARD .. '@was:' .. tag end

-- See history.py.
local function succeed(tag, mark)
  local AFTER_WITHIN, AFTER_SOFT = '\255\255', '\255\254'  -- how a generation that has a history begins
  local STEP, MOST_STEPS, HISTORY_LIFE = 25, 1000, 30 * 86400000
  local key, HISTORY = generation_key(tag), history_key(tag)
  local token, life = call('GET', key), call('PTTL', key)
  local random = redis.sha1hex(token .. NOW)
  local successor = (mark.deadline and AFTER_WITHIN or AFTER_SOFT)
    .. struct.pack('>I3I3', tonumber(string.sub(random, 1, 6), 16), tonumber(string.sub(random, 7, 12), 16))
  if call('GETRANGE', HISTORY, -8, -1) ~= token then call('SET', HISTORY, token) end
  if call('APPEND', HISTORY, pack_mark(mark) .. successor) > 1.25 * MOST_STEPS * STEP then
    call('SET', HISTORY, call('GETRANGE', HISTORY, -8 - MOST_STEPS * STEP, -1))
  end
  call('PEXPIRE', HISTORY, life > 0 and life or HISTORY_LIFE)
  call('SET', key, successor, 'KEEPTTL')
end

-- Those of the tags that have a generation. Most have none, and cost one lookup.
local function with_generations(tags)
  local keys, found = {}, {}
  for i, tag in ipairs(tags) do keys[i] = generation_key(tag) end
  for i, token in ipairs(call('MGET', unpack(keys))) do
    if token then found[#found + 1] = tags[i] end
  end
  return found
end

local function end_generations(tags, mark)
  for _, tag in ipairs(tags) do
    if mark then succeed(tag, mark) else call('DEL', generation_key(tag), history_key(tag)) end
  end
end

-- A published key carries no generation, so it has to be swept; see unpublish.lua.
local unswept = {}
local function sweep_later(tags, mark)
  if #tags == 0 or call('EXISTS', SHARD .. '@publishers') == 0 then return end
  local UNPUBLISH, deadline = SHARD .. '@unpublish', mark and mark.deadline or 0
  -- warmer's readers reload such a value when they read it. Others cannot, so it gets only the time for a worker to.
  if deadline >= now + UNTIL_RELOADED then deadline = now + 5 end
  for i, earlier in ipairs(call('HMGET', UNPUBLISH, unpack(tags))) do
    call('HSET', UNPUBLISH, tags[i], cmsgpack.pack({now, math.min(deadline, earlier and cmsgpack.unpack(earlier)[2] or deadline)}))
    unswept[#unswept + 1] = tags[i]
  end
end

