-- Both ends of a dependency. The values built on a cache's keys carry those keys' generations. And so that
-- workers need not wait for a read, `needs:<tag>` lists this cache's kept keys that were built on a tag.
-- `built_on` says that some value carries the generation of one of this cache's keys; see tie.lua.
-- Keys: needs built_on @tag:\x01{cache}: @was:\x01{cache}:
local OWN_TAG = CACHED .. c.name .. ':'

-- Call before `outdate_dependents`, with at least its keys. The empty text stands for every key.
local built_on = {}
local function need_dependents(texts)
  local prefix, keys = SHARD .. '@tag:' .. OWN_TAG, {}
  for i = 1, #texts do
    keys[i] = prefix .. texts[i]
    if not declared(keys[i]) then return need_each(prefix, texts) end
  end
  keys[#keys + 1] = prefix
  for i, generation in ipairs(call('MGET', unpack(keys))) do
    if generation then built_on[texts[i] or ''] = not texts[i] or need_of(history_key(OWN_TAG), texts[i]) end
  end
end

local function outdate_dependents(texts, mark, invalidated)
  local tags, ended = invalidated and prefixed(OWN_TAG, texts), {}
  if invalidated then
    tags[#tags + 1] = OWN_TAG
    remember_invalidated(tags, mark)
  end
  for i = 1, next(built_on) and #texts + (invalidated and 1 or 0) or 0 do
    local text = texts[i] or ''
    if built_on[text] then ended[#ended + 1], built_on[text] = OWN_TAG .. text, nil end
  end
  end_generations(ended, mark)
  -- A published key outlives the generation of its input, which may have ended a moment ago or been evicted.
  sweep_later(invalidated and call('ZSCORE', SHARD .. '@publishers', CACHED .. c.name) and tags or ended, mark)
  if #ended > 0 then log_voided(ended) end
end

local function tags_needed(slot)
  local tags = {}
  if slot.needs == 0 then return tags end
  for i, dependency in ipairs(cmsgpack.unpack(sub(body(slot), -slot.needs))) do tags[i] = dependency[2] end
  return tags
end

local function list_dependent(text, slot)
  local until_ = slot.expires_at + c.stale
  local function outlast(key)
    if now + call('PTTL', key) / 1000 < until_ then call('PEXPIREAT', key, ms(until_ + 60)) end
  end
  for _, tag in ipairs(tags_needed(slot)) do
    local key = CACHE .. 'needs:' .. tag
    call('ZADD', key, 'GT', until_, text)
    if call('ZCOUNT', key, 0, now) > 0 then call('ZREM', key, unpack(call('ZRANGEBYSCORE', key, 0, now, 'LIMIT', 0, 10))) end
    outlast(key)
  end
  call('SET', CACHE .. 'needs', 1, 'KEEPTTL')
  outlast(CACHE .. 'needs')
end

