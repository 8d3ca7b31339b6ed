-- Records a result of an event's `from` query, unless a later turn has overtaken it.
-- KEYS[1] is a cache's `meta` hash.
-- Arguments: note; began (when the query did); record (which starts with that time).
-- Result: whether it was recorded.
local last = tonumber(string.match(call('HGET', KEYS[1], a.note) or '', '^%S+') or '')
if last and a.began < last and last <= now then return cmsgpack.pack(false) end
even_when_full()
call('HSET', KEYS[1], a.note, a.record)
return cmsgpack.pack(true)
