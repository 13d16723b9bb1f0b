return view(args.id)
