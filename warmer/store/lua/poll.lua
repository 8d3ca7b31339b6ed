-- Reports what is due in one shard of a cache. With `repair` it also says that this revision is running,
-- retires those that are not, and resets the index if part of it has been lost.
-- Uses: _cache.lua _indexes.lua _retire.lua _voided.lua
-- Keys: urgent wanted tagged in:keep in:hot hot needs
-- Arguments: revision; app (its salt); tags (whether the cache has any); may_depend;
--   repair, with since (when this schedule was deployed),
--   life (the shortest of its values) and calendar (its events).
-- Result: {now, kept, {queue -> {first due time, number due, size}}, notes, {revision -> sources}, the revision
--   shown, when all tags and when any were voided, keys read more than once, {since, calendar} of a newer revision,
--   the revisions of other apps, whether kept keys have dependencies, how many revisions of this app run}.
local GAP = 3

-- Silence counts only while another revision is heard, so an outage of Redis retires nobody.
local function running()
  local found = {}
  for _, index in ipairs(indexes()) do
    local gone = index.revision == ''
    for _, other in ipairs(indexes()) do gone = gone or other.seen - math.max(other.back, index.seen) > LAPSE end
    if not gone then found[#found + 1] = index end
  end
  return found
end

local function attend()
  local index = index_of(a.revision)
  if not index then
    index = {revision = a.revision, definition = c.definition, app = a.app, life = a.life, calendar = a.calendar, seen = 0}
    index.publish = c.publish or nil
    retire({revision = a.revision, prefix = prefix_of(index)})  -- what it had before `indexes` was evicted
    index.plain = index_of('') ~= nil
  elseif index.since >= a.since and (#indexes() == 1 or now < index.seen + 0.5) then
    return
  end
  even_when_full()
  if now > index.seen + GAP then index.back, index.since = now, a.since end
  -- Two schedules may share a revision, which is then as new as the newer.
  index.seen, index.since = now, math.max(index.since, a.since)
  save(index)
  listed = nil
end

local function retire_others(index)
  local live = {}
  for _, each in ipairs(running()) do live[each] = true end
  for _, other in ipairs(indexes()) do
    if not live[other] and other ~= index then
      local gone = retire(other)
      if other.plain and index == newest(running()) then
        if not gone and other.revision ~= '' then rename(other, false) end
        rename(index, true)
      end
    end
  end
  listed = nil
end

local function repair(index)
  local DUE, NOTES, kept_for = index.prefix .. 'due', index.prefix .. 'meta', sources(index)
  local whole = call('ZSCORE', DUE, MARKER) and call('HEXISTS', NOTES, 'index') == 1
    and (next(kept_for) or call('ZCARD', DUE) == 1)
  for name in pairs(kept_for) do whole = whole and call('EXISTS', index.prefix .. 'in:' .. name) == 1 end
  if not whole then
    empty(index)  -- with its notes gone, every job is due
    call('ZADD', DUE, '+inf', MARKER)
    call('HSET', NOTES, 'index', NOW, 'audited', NOW)
  end
  if a.tags and not call('ZSCORE', index.prefix .. 'tagged', MARKER) then
    even_when_full()
    call('ZADD', index.prefix .. 'tagged', 0, MARKER)
    if whole then call('HSET', NOTES, 'audited', -1) end  -- an audit of all keys lists them by tag again
  end
end

-- A repair may add this revision's index, and give any index the plain names or its own.
local moving = false
for _, index in ipairs(a.repair and indexes() or {}) do
  moving = moving or (index.plain and index.revision ~= a.revision and index.seen < now - LAPSE)
end
for _, index in ipairs(indexes()) do
  need_index(index)
  if moving then need_index(index, prefix_of({revision = index.revision, plain = not index.plain})) end
end
if a.repair and not index_of(a.revision) then
  local own = {revision = a.revision, prefix = prefix_of({revision = a.revision})}
  need_index(own)
  need_index(own, CACHE)
end
if lacking then return lacking end

if a.repair then
  attend()
  if #indexes() > 1 then retire_others(own_index()) end
  repair(own_index())
end

local index, queues, kept_for = shown_index(), {}, {}
local names = {'due', 'urgent', 'wanted'}
for instant in pairs(stages(index)) do names[#names + 1] = 'stage:' .. exact(instant) end
for _, name in ipairs(names) do
  local queue = index.prefix .. name
  local first = call('ZRANGEBYSCORE', queue, '-inf', '(+inf', 'WITHSCORES', 'LIMIT', 0, 1)
  if first[1] then queues[name] = {tonumber(first[2]), call('ZCOUNT', queue, '-inf', now), call('ZCARD', queue)} end
end
local strangers, peers = {}, {}
for _, each in ipairs(indexes()) do
  kept_for[each.revision] = sources(each)
  if (each.app or a.app) ~= a.app then strangers[#strangers + 1] = each.revision end
end
for _, each in ipairs(running()) do
  if each.app == a.app then peers[#peers + 1] = each end
end

local notes = pairs_of(call('HGETALL', index.prefix .. 'meta'))
for field, value in pairs(index.plain and {} or pairs_of(call('HGETALL', KEYS[1]))) do
  if is_shared(field) then notes[field] = value end
end
local leader = index.revision == a.revision and newest(peers)
return cmsgpack.pack({
  now, math.max(0, call('ZCARD', index.prefix .. 'due') - 1), queues, notes, kept_for, index.revision,
  (a.tags or a.may_depend) and tags_voided_at() or {0, 0}, call('ZCARD', CACHE .. 'hot'),
  leader and leader ~= index and {leader.since, leader.calendar} or false, strangers,
  a.may_depend and call('EXISTS', CACHE .. 'needs') == 1 or false, #peers,
})
