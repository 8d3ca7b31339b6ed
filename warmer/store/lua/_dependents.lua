-- Both ends of a dependency. The values built on a cache's keys carry those keys' generations. And so that
-- workers need not wait for a read, `needs:<tag>` lists this cache's kept keys that were built on a tag.
-- Keys: needs @tag:\x01{cache}: @was:\x01{cache}:
local OWN_TAG = CACHED .. c.name .. ':'

-- Call before `outdate_dependents`, with at least its keys.
local built_on = {}
local function need_dependents(texts)
  if not need_each(SHARD .. '@tag:' .. OWN_TAG, texts) then return end
  local tags = prefixed(OWN_TAG, texts)
  tags[#tags + 1] = OWN_TAG
  for _, tag in ipairs(with_generations(tags)) do
    built_on[tag] = tag == OWN_TAG or need_of(history_key(OWN_TAG), sub(tag, #OWN_TAG + 1))
  end
end

local function outdate_dependents(texts, mark, invalidated)
  local tags, ended = prefixed(OWN_TAG, texts), {}
  if invalidated then
    tags[#tags + 1] = OWN_TAG
    remember_invalidated(tags, mark)
  end
  for _, tag in ipairs(next(built_on) and tags or {}) do
    if built_on[tag] then ended[#ended + 1], built_on[tag] = tag, nil end
  end
  end_generations(ended, mark)
  sweep_later(ended, mark)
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

