-- Emptying and moving whole indexes, in time that does not grow with their keys.
local function take_notes(index)
  local notes = pairs_of(call('HGETALL', index.prefix .. 'meta'))
  for field in pairs(notes) do
    if is_shared(field) then notes[field] = nil else call('HDEL', index.prefix .. 'meta', field) end
  end
  return notes
end

-- Forgets the kept keys and the notes. A cutover stays until its end, since only its source can say which
-- values to take back if it is called off. Returns whether none is left.
local function empty(index)
  call('UNLINK', index.prefix .. 'due', index.prefix .. 'tagged')
  for instant in pairs(stages(index)) do call('UNLINK', stage_queue(index, instant)) end
  for name, source in pairs(sources(index)) do
    local members = index.prefix .. 'in:' .. name
    if #(source[5] or source[2]) == 0 or source[1] <= now or call('EXISTS', members) == 0 then
      call('UNLINK', members)
      call('HDEL', index.prefix .. 'sources', name)
      index.sources[name] = nil
    end
  end
  take_notes(index)
  return not next(index.sources)
end

-- For a revision that nobody runs. Returns whether nothing of it is left.
local function retire(index)
  call('UNLINK', unpack(prefixed(index.prefix, COLLECTIONS)))
  return empty(index) and call('HDEL', INDEXES, index.revision) >= 0
end

local function save(index)
  local row = {}
  for field, value in pairs(index) do row[field] = value end
  row.prefix, row.sources = nil, nil
  call('HSET', INDEXES, index.revision, cmsgpack.pack(row))
end

-- Gives an index the plain names, or its own.
local function rename(index, plain)
  local from, names = index.prefix, names_of(index)
  local notes = take_notes(index)
  index.plain = plain
  index.prefix = prefix_of(index)
  for field, value in pairs(notes) do call('HSET', index.prefix .. 'meta', field, value) end
  for _, name in ipairs(names) do
    if call('EXISTS', from .. name) == 1 then call('RENAME', from .. name, index.prefix .. name) end
  end
  save(index)
end

