-- Takes or renews the right to read one feed, and records what its reader reports.
-- KEYS[1] is `@feeds`; the other keys extend its name.
-- Keys: :lead:{feed} :report:{feed} :gaps:{origin} :current :counters
-- Arguments: feed; origin; me; life (ms); identity (used if there is none); leaving;
--   known (the identity that the report is about); report; current (subjects) and current_at; gaps (reasons); rows (how many were read).
-- Result: the identity of this Redis's data, or false if another process reads the feed.
local LEAD, GAPS, FORGET_AFTER = KEYS[1] .. ':lead:' .. a.feed, KEYS[1] .. ':gaps:' .. a.origin, 7 * 86400
even_when_full()
local leads = (call('GET', LEAD) or a.me) == a.me
if leads and a.leaving then call('DEL', LEAD) elseif leads then call('SET', LEAD, a.me, 'PX', a.life) end
call('SET', KEYS[1], a.identity, 'NX')
local identity = call('GET', KEYS[1])
if a.known and a.known ~= identity then return cmsgpack.pack(leads and identity) end

if a.report then call('SET', KEYS[1] .. ':report:' .. a.feed, a.report, 'EX', FORGET_AFTER) end
for _, subject in ipairs(a.current or {}) do call('ZADD', KEYS[1] .. ':current', 'GT', a.current_at, subject) end
call('ZREMRANGEBYSCORE', KEYS[1] .. ':current', 0, now - FORGET_AFTER)
for _, reason in ipairs(a.gaps or {}) do
  call('LPUSH', GAPS, cmsgpack.pack({now, reason}))
  call('LTRIM', GAPS, 0, 19)
  call('EXPIRE', GAPS, FORGET_AFTER)
  call('HINCRBY', KEYS[1] .. ':counters', 'gaps:' .. a.origin, 1)
end
if (a.rows or 0) > 0 then call('HINCRBY', KEYS[1] .. ':counters', 'rows:' .. a.origin, a.rows) end
return cmsgpack.pack(leads and identity)
