-- Renews an app's record, and returns the others. KEYS[1] is `@apps`: identity -> {places, salt, seen, until, written}.
-- Arguments: identity; places; written; salt; life (seconds); known (the records on which the salt was chosen,
--   as identity -> salt). Nothing is written if there is a record that the choice did not know.
-- Result: {now, whether it was written, the records}.
even_when_full()
local records, informed = {}, true
for identity, packed in pairs(pairs_of(call('HGETALL', KEYS[1]))) do
  local record = cmsgpack.unpack(packed)
  if record[4] < now then call('HDEL', KEYS[1], identity) else records[identity] = record end
end
for identity, record in pairs(records) do informed = informed and a.known[identity] == record[2] end
local own = records[a.identity]
-- A new process of an app that is on record need not ask twice.
informed = informed or (not next(a.known) and own ~= nil and own[2] == a.salt)
if informed then
  records[a.identity] = {a.places, a.salt, now, math.max(now + a.life, own and own[4] or 0), a.written}
  call('HSET', KEYS[1], a.identity, cmsgpack.pack(records[a.identity]))
end
return cmsgpack.pack({now, informed, records})
