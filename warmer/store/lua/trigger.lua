-- Asks for an occurrence of an event in one shard of one cache. KEYS[1] is the cache's `meta` hash.
-- With `query`, it asks only if that query's result has changed. The result is recorded in the same step
-- and the same hash, so neither a crash nor an eviction can keep the record and lose the trigger.
-- Keys: guard
-- Arguments: event; at (when its lead opens); life (for which a trigger waits);
--   query and result (digests), with began (when the query did) and every.
-- Result: whether it asked.
local TRIGGER = 'trigger:' .. a.event
local asked = tonumber(call('HGET', KEYS[1], TRIGGER)) or 0

-- Each query has a record of its own, so that two versions of a schedule do not take each other for a change.
local function has_changed()
  local SEEN, last = TRIGGER .. ':seen:', nil
  even_when_full()
  for field, record in pairs(pairs_of(call('HGETALL', KEYS[1]))) do
    if string.sub(field, 1, #SEEN) == SEEN then
      local result, began, needed_until = string.match(record, '(%S+) (%S+) (%S+)')
      if field == SEEN .. a.query then
        if a.began < tonumber(began) and tonumber(began) <= now then return false end  -- a later turn overtook it
        last = result
      elseif tonumber(needed_until) < now then
        call('HDEL', KEYS[1], field)
      end
    end
  end
  call('HSET', KEYS[1], SEEN .. a.query, a.result .. ' ' .. exact(a.began) .. ' ' .. exact(now + a.every + a.life))
  -- Without a record, any value may be from before a change. Without a generation, there is no value and no load.
  if not last then return call('EXISTS', string.sub(KEYS[1], 1, -5) .. 'guard') == 1 end
  -- Nobody will notice this change again, so it must outlast a long pause.
  local unanswered = asked > (tonumber(call('HGET', KEYS[1], TRIGGER .. ':opened')) or 0)
  return last ~= a.result or (unanswered and now > asked + a.life / 2)
end

if a.query and not has_changed() then return cmsgpack.pack(false) end
-- A trigger that is dated back must not take the place of a later one.
if a.at > asked or asked > now then call('HSET', KEYS[1], TRIGGER, exact(a.at)) end
return cmsgpack.pack(true)
